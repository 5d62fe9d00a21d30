"""What runs offline. The daemon imports none of it."""
