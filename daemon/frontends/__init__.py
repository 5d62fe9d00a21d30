"""The ways in. Each parses a request, calls the core and prints the reply."""
