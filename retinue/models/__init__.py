"""Model endpoints: requests, errors, usage and prices."""
