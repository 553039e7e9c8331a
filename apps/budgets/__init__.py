"""Budgets: a hard ceiling on what executions may spend."""
