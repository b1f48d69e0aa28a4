"""Adapters from Temporal to models, sandboxes, tools and checks."""
