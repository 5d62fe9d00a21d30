"""How a device says no."""


class DeviceError(Exception):
    """The device cannot be used; the message says why and what to do."""


class Declined(Exception):
    """The device is busy with other work, so the next scorer should take this job."""
