"""The product as functions. The command line only calls them and prints the result."""
