"""A proxied request: one context, and the phases that it passes through."""
