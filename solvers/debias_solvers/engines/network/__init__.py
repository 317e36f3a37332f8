"""Engines for models whose rows balance flow in a network: paths, matchings and general flows."""
