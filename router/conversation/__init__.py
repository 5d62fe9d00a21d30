"""Reading a conversation: the user's request, what it requires, and its affinity keys."""
