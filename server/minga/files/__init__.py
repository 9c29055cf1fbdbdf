"""The blob store and uploads."""
