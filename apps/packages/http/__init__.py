"""The REST routes of packages."""
