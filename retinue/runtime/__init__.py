"""Assembly: settings, the host, the client and the embedded server."""
