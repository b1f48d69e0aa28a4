"""The content-addressed store for what is too large for history."""
