"""Running one agent: the built-in loop, or an agent CLI and its calls to the bridge."""
