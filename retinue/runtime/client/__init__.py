"""The Temporal client side: connecting, the embedded server and the handle of a run."""
