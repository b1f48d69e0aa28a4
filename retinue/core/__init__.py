"""Values and rules with no I/O. This is all that workflows import."""
