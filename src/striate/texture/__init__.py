"""Texture features, classification, novelty detection and segmentation."""
