"""Readers that turn a user's model into the standard form."""
