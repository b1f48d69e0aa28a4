"""`workspace.install`: build the environment once, and start every sandbox from it."""
