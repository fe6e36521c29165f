"""The claims of the two sources, measured as records."""
