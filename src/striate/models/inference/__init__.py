"""Inference that several models share."""
