"""Runs validators, deliveries and generators in processes apart from the server."""
