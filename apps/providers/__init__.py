"""Providers: their manifest, each project's policy, keys and prices."""
