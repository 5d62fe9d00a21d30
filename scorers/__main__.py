"""The scorer process: jobs on standard input, and reports on standard output."""

import ctypes
import gc
import os
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

import msgspec

from ..config.families import FAMILIES
from ..router.wire import Assignment, Report, encode
from .errors import DeviceError
from .inbox import Inbox

if TYPE_CHECKING:
    from .worker import Worker

PULSE_S = 0.5
LIKELY_MODULES = (
    "turnout.scorers.booting",
    "turnout.scorers.families.classifier",
    "turnout.kernels.cpu.native",
)


class Channel:
    """Reserves standard output for reports. What Python or C prints goes to standard error."""

    def __init__(self) -> None:
        self._file = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self.busy = True

    def send(self, reports: Iterable[Report]) -> None:
        self._file.write(b"".join(map(encode, reports)))
        self._file.flush()

    def pulse(self) -> None:
        """Reports that the scorer is alive while it uses CPU time. A stuck scorer falls silent."""
        used = time.process_time()
        with suppress(OSError):
            while True:
                time.sleep(PULSE_S)
                before, used = used, time.process_time()
                if self.busy and used - before > PULSE_S / 200:
                    self.send([Report(alive=True)])


def on_numpy() -> bool:
    return os.environ.get("TURNOUT_KERNELS") == "numpy" or not find_spec("turnout.kernels._native")


def blas_threads(assignment: Assignment) -> int:
    """The threads for BLAS: one, unless numpy runs a large model.

    BLAS rounds differently on different thread counts.
    """
    return assignment.threads if on_numpy() and not FAMILIES[assignment.family].small else 1


def import_with(blas_threads: int, *modules: str) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    os.environ["OPENBLAS_NUM_THREADS"] = str(blas_threads)  # read on import
    gc.disable()
    for module in modules:
        with suppress(ImportError):  # whoever needs it will say so
            import_module(module)
    gc.freeze()
    gc.enable()


def wait_for_assignment() -> bytes:
    """Waits to be told which model to load, and meanwhile imports the likeliest one's code."""
    if not on_numpy():
        import_with(1, *LIKELY_MODULES)
    return sys.stdin.buffer.readline() or sys.exit()


def boot(assignment: Assignment) -> tuple["Worker | None", Report]:
    import_with(blas_threads(assignment), "turnout.scorers.booting")
    from . import booting

    booted = booting.boot(assignment)
    gc.collect()
    gc.freeze()
    with suppress(AttributeError, OSError):  # parsing a tokenizer leaves glibc holding 150 MB
        ctypes.CDLL(None).malloc_trim(0)
    return booted


def main() -> int:
    channel = Channel()
    threading.Thread(target=channel.pulse, daemon=True).start()
    assignment = sys.argv[1] if sys.argv[1:] else wait_for_assignment()
    worker, report = boot(msgspec.json.decode(assignment, type=Assignment))
    channel.send([report])
    if worker is None:
        return 1
    inbox = Inbox(worker, channel.send)
    channel.busy = False
    while data := os.read(0, 1 << 16):
        channel.busy = True
        try:
            inbox.work(data)
        except DeviceError as error:  # the next process opens it afresh, and is given the work
            print(error, file=sys.stderr)
            return 1
        channel.busy = False
    return 0


if __name__ == "__main__":
    os._exit(main())  # nothing to save, and freeing a tokenizer takes a quarter of a second
