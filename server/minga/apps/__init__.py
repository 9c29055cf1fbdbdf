"""Apps, versions, plan classes and signing."""
