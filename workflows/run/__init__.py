"""`GraphRun`: one graph, from its input to its outcome."""
