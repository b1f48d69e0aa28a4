"""A batch's items: validating them, and planning their graphs and checks."""
