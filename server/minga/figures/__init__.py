"""Sums over the whole project, their history, and the export for statistics sites."""
