"""Volunteers, their hosts and API tokens."""
