"""The sandbox provider protocol, and the providers."""
