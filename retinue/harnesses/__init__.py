"""The agent CLIs: how each is installed, launched and read."""
