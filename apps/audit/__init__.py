"""The audit trail: append-only rows, each under a MAC."""
