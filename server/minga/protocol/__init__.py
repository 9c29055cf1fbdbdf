"""BOINC's wire formats: bytes to typed values and back, with no I/O."""
