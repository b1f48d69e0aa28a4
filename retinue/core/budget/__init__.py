"""Budget arithmetic."""
