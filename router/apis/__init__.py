"""The LLM APIs, one module for each: routes, requests, replies, events and errors."""
