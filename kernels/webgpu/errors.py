class WebGpuError(Exception):
    """The adapter cannot be used, or has failed."""


class TooLarge(WebGpuError):
    """A request exceeds one of the adapter's limits. The device can still be used."""
