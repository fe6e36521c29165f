"""The PyTorch module of an image model. Every file in this package imports PyTorch."""
