"""Graphs: their models, loading, validation and prompts."""
