"""What `turnout train` and the trainer process exchange."""

import msgspec


class TrainRequest(msgspec.Struct, frozen=True, tag=True):
    """Asks for a classifier."""

    texts: list[str]
    labels: list[int]
    classes: list[str]
    descriptions: dict[str, str]
    """What some of the classes mean."""
    encoder: str
    encoder_folder: str
    threads: int


class TrainOutcomesRequest(msgspec.Struct, frozen=True, tag=True):
    """Asks for a model that predicts each target's score."""

    texts: list[str]
    scores: list[list[float | None]]
    """For each text, the score of each target that was tried on it."""
    layers: int
    max_tokens: int
    encoder_folder: str
    threads: int


class StageProgress(msgspec.Struct, frozen=True, tag=True):
    """How far the trainer is through one stage of its work."""

    stage: str
    done: int
    total: int


class Trained(msgspec.Struct, frozen=True, tag=True):
    """The model, what was chosen for it, and how well it does."""

    files: dict[str, bytes]
    """The trainer writes nothing itself, so it leaves nothing behind if it is killed."""
    layers: int
    strength: float
    held_out: list[list[float]]
    """For each text, the probabilities or scores from a head fitted to all the other texts."""
    likeness: list[float] = []
    """For each text, its likeness under that same head."""
    adapter: str = ""


class Failed(msgspec.Struct, frozen=True, tag=True):
    error: str


TrainerMessage = StageProgress | Trained | Failed
"""One line of the trainer's output: any number of steps, then one of the other two."""
