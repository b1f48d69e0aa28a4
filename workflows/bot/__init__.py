"""One repository's labelled issues, each from its label to its merge."""
