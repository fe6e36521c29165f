"""Measurements of speed and quality. Run them with `python -m benchmarks DATA`."""
