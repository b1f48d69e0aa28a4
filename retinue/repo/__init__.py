"""The user's repository: reading it, installing it, and making patches and commits for it."""
