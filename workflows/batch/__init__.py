"""`GraphBatch`: a backlog, its schedule and its merge queue."""
