"""Rotating the keys of the root, while replicas serve."""
