"""The age file format (c2sp.org/age), with X25519 keys. No library for it has wheels for musl."""
