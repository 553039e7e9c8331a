"""Backing up a root and its database, and restoring them."""
