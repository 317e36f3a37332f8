"""Speed and memory against hand-written solver loops: ``python -m benchmarks.speed``."""
