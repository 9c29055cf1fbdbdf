"""Meets what a BOINC project brings: its files and database, its commands and its remote calls."""
