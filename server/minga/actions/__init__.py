"""What people do that spans subjects."""
