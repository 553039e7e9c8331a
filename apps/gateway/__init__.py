"""Providers: their manifest, their protocols, and the only HTTP client."""
