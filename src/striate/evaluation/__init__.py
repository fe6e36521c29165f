"""Measurements of fitted models and of any function of patches, returned as records. Nothing here draws."""
