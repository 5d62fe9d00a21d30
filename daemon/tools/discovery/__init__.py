"""What LLM servers say that they have, a policy made from it, and a policy checked against it."""
