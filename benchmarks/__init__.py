"""Retinue measured beside its peers. docs/benchmarks.md has the method."""
