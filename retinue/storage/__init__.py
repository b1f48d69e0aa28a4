"""What Retinue keeps outside Temporal: blobs, agents' logs and installed programs."""
