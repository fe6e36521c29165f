"""Training stages and update rules that several models share."""
