"""Reads a model whose objective averages a cost over samples."""
