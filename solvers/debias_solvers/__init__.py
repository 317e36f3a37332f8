"""A general solver layer: read a model once, then solve it for many cost vectors."""
