"""Backing up a root that holds its own database, and restoring it."""
