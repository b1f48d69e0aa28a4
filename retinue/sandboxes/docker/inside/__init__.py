"""Programs for a container's own Python, 3.8 or later. The host only reads their text."""
