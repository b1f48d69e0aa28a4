"""A scripted model and a provider conformance suite, for your own tests."""
