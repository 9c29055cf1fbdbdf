"""What pages read. Each is quick, however large the project."""
