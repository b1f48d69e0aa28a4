"""Deterministic code, in a folder for each feature."""
