"""The built-in graph for a ticket: its options, its prompts and the choice of its check."""
