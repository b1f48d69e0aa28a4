"""A workflow's sandbox, with its install and its workspace."""
