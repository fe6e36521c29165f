"""Rebuilding and inpainting whole images with an image model."""
