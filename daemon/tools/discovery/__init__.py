"""What `init` and `doctor` do: ask LLM servers about their models, then write or check a policy."""
