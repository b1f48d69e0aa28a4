"""What the providers of cloud sandboxes share. Private."""
