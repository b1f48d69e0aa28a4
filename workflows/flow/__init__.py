"""A graph in which the edges decide. Only `driver` and `workers` call Temporal."""
