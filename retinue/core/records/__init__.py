"""Small values that every layer uses: ids, text, spend and outcomes."""
