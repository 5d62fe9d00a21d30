"""The exceptions by which a device refuses to start or to take a job."""


class DeviceError(Exception):
    """The device cannot be used; the message says why and what to do."""


class Withdrawn(DeviceError):
    """The device was slower than the CPU in its trial. This is no failure, and is not retried."""


class Declined(Exception):
    """The device is busy or too small, so the next scorer should take this job."""
