"""The scripted model. Its public names are in `retinue.testing`."""
