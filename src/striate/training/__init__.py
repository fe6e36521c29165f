"""The learning loop that every model shares."""
