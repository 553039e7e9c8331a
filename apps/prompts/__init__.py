"""The catalog, and running a prompt at most once."""
