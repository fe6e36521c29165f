"""Estimating and removing the noise of photographs, micrographs and stacks."""
