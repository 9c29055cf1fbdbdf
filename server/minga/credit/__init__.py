"""Credit and speed statistics."""
