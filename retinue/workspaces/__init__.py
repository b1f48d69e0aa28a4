"""A repository into a sandbox, and a patch out of it."""
