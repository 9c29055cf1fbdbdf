"""Simulated volunteers, for the demo and the tests."""
