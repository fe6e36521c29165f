"""Measurements of filters and units, for any arrays and callables."""
