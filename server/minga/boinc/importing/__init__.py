"""Reads a BOINC project's folder and database into a Minga project, and changes neither."""
