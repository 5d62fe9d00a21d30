"""Runs a trainer process, and gives it what the router would read."""

import os
import subprocess
import sys

import msgspec

from ....router.conversation.opening import read_opening, read_text
from ....router.conversation.wrappers import Wrappers
from ....router.policy.gate import excerpt
from ....router.wire import Json, encode
from ....router.wire.trainer import (
    Failed,
    Step,
    Trained,
    TrainerMessage,
    TrainOutcomesRequest,
    TrainRequest,
)
from ...errors import SetupError
from ...system.tether import tethered
from ..reports.terminal import Progress

TRAINERS = {TrainRequest: "trainer", TrainOutcomesRequest: "outcomes"}
WRAPPERS = Wrappers()


def text_to_learn(subject: str | Json, at: str) -> str:
    if isinstance(subject, str):
        opening = read_text(subject, WRAPPERS)
    else:
        opening = read_opening(subject, WRAPPERS)
    if opening.text is None:
        raise SetupError(f"{at}: there is no user text to learn from")
    return excerpt(opening.text)


def run_trainer(lesson: TrainRequest | TrainOutcomesRequest) -> Trained:
    module = f"turnout.scorers.training.{TRAINERS[type(lesson)]}"
    command = tethered([sys.executable, "-P", "-m", module])
    # BLAS rounds differently on different numbers of threads.
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    progress, decode = Progress(), msgspec.json.Decoder(TrainerMessage).decode
    outcome: Trained | Failed = Failed("the trainer was killed; is memory short?")
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=env, start_new_session=True
    ) as trainer:
        assert trainer.stdin and trainer.stdout
        try:
            with trainer.stdin:
                trainer.stdin.write(encode(lesson))
            for line in trainer.stdout:
                if isinstance(message := decode(line), Step):
                    progress(message.stage, message.done, message.total)
                else:
                    outcome = message
        finally:
            progress.close()
            trainer.kill()
    if isinstance(outcome, Failed):
        raise SetupError(f"training failed: {outcome.error}")
    return outcome
