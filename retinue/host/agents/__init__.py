"""Running agents: agent CLIs, their logs, and the tools of the built-in loop."""
