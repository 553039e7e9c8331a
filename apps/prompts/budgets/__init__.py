"""Prices and budgets: a hard ceiling on what executions may spend."""
