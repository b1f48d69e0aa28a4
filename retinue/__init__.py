"""Teams of AI agents as durable Temporal workflows."""
