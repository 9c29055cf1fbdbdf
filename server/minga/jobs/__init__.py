"""Batches, jobs and lanes."""
