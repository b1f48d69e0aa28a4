"""Run graphs on real processes while breaking things at random, and count what went wrong."""
