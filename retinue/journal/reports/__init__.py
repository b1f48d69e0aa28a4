"""A run or a batch as Markdown or HTML, for a person to review."""
