"""The service over HTTP, on aiohttp: decisions, and a proxy to the policy's targets."""
