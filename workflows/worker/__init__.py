"""`Delegation`: one job in a sandbox."""
