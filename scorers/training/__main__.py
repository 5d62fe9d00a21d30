"""The trainer process. It reads one request, and writes its progress and then the result."""

import sys

import msgspec

from ...router.wire import encode
from ...router.wire.trainer import Failed, TrainerMessage, TrainOutcomesRequest, TrainRequest
from ..checkpoint import CheckpointError
from ..errors import DeviceError
from . import outcomes
from .trainer import Trainer


def report(message: TrainerMessage) -> None:
    sys.stdout.buffer.write(encode(message))
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=TrainRequest | TrainOutcomesRequest)
    try:
        if isinstance(request, TrainRequest):
            report(Trainer(request, report).train())
        else:
            report(outcomes.train(request, report))
    except (CheckpointError, DeviceError, OSError) as error:
        report(Failed(str(error)))
