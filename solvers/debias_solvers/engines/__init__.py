"""Engines solve one standard form for many cost vectors."""
