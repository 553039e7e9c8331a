"""Removing old history, and keeping what the promises need of it."""
