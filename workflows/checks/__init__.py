"""Judging an output, and running a graph's checks on the base."""
