"""Turns an assignment into a worker, or into the reason why there can be none."""

from ..router.wire import Assignment, Report
from .checkpoint import CheckpointError
from .devices import open_backend
from .errors import DeviceError, Withdrawn
from .worker import Worker


def boot(assignment: Assignment) -> tuple[Worker | None, Report]:
    try:
        backend = open_backend(assignment)
        worker = Worker(assignment, backend)
    except CheckpointError as error:
        return None, Report(
            ready=False, error=f"{error}. Fetch or copy the model again, or use another."
        )
    except (DeviceError, ImportError) as error:
        return None, Report(ready=False, error=str(error), declined=isinstance(error, Withdrawn))
    except Exception as error:  # an add-on's or a driver's: the reason matters, not the stack
        return None, Report(ready=False, error=f"{type(error).__name__}: {error}")
    return worker, Report(
        ready=True, kernels=backend.kernels, precision=backend.precision, interleaves=True
    )
