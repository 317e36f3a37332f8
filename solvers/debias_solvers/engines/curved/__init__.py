"""Quadratic and conic programs."""
