"""Solves a model whose loss is a sum of hinges, for many weights on its samples at once."""
