"""Benchmarks. docs/performance.md holds their current figures."""
