"""Runs the trainer process, on the texts that the router would read."""

import os
import subprocess
import sys

import msgspec

from ....router.conversation.wrappers import Wrappers
from ....router.wire import Json, encode
from ....router.wire.trainer import (
    Failed,
    StageProgress,
    Trained,
    TrainOutcomesRequest,
    TrainRequest,
)
from ...errors import SetupError
from ...system.tether import tethered
from ..datasets.tables import BadFile
from ..evaluation.routing import text_read
from ..reports.terminal import ProgressBar

WRAPPERS = Wrappers()


def text_to_learn(subject: str | Json, place: str, latest: bool = False) -> str:
    if not (text := text_read(subject, WRAPPERS, latest)):
        raise BadFile(f"{place}: there is no user text to learn from")
    return text


def run_trainer(request: TrainRequest | TrainOutcomesRequest) -> Trained:
    command = tethered([sys.executable, "-P", "-m", "turnout.scorers.training"])
    # BLAS rounds differently on different numbers of threads.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    outcome: Trained | Failed = Failed("the trainer was killed; is memory short?")
    pipe = subprocess.PIPE
    trainer = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, start_new_session=True)
    with trainer, ProgressBar() as progress:
        assert trainer.stdin and trainer.stdout
        try:
            with trainer.stdin:
                trainer.stdin.write(encode(request))
            for line in trainer.stdout:
                if not line.endswith(b"\n"):  # it was killed while writing
                    break
                message = msgspec.json.decode(line, type=StageProgress | Trained | Failed)
                if isinstance(message, StageProgress):
                    progress(message.stage, message.done, message.total)
                else:
                    outcome = message
        finally:
            trainer.kill()
    if isinstance(outcome, Failed):
        raise SetupError(f"training failed: {outcome.error}")
    return outcome
