"""What a graph is: its shape, rules, budget arithmetic and results."""
