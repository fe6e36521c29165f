"""Atomic writes, archives, serialization, and image readers and writers."""
