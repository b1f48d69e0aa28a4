"""A batch's items, and each decision about them as a pure function of its state."""
