"""A run's workers: admitting, starting and recording them."""
