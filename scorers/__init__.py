"""Models, and the process that runs one of them on one device."""
