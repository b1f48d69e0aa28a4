"""What activities run with: settings, the bridge, host tools, agent CLIs and heartbeats."""
