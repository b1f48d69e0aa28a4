"""A graph in which a model decides which workers start."""
