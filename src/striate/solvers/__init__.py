"""Numerical solvers. They take and return arrays, and know nothing of images or estimators."""
