"""Host tools: the user's Python functions, offered to agents."""
