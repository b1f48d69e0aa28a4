"""The graph file, as pydantic models. Rules that span several keys are in `graph.rules`.

Docstrings and descriptions here are what an editor shows, through the JSON Schema.
"""
