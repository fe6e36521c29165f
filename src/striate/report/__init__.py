"""Self-contained HTML pages, with their figures and tables, built from the records of `evaluation`."""
