"""What a sandbox may call on the host: tools, the model gateway and the egress proxy."""
