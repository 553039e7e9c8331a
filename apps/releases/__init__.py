"""Shipping a package: tests, publishing, labels and canaries."""
