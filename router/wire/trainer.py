"""What `turnout train` and the trainer process exchange."""

import msgspec


class TrainRequest(msgspec.Struct, frozen=True):
    """What the trainer process is given."""

    texts: list[str]
    labels: list[int]
    classes: list[str]
    encoder: str
    encoder_folder: str
    threads: int
    out: str
    descriptions: dict[str, str] = {}
    """Of some of the classes."""


class TrainOutcomesRequest(msgspec.Struct, frozen=True):
    """What the trainer of outcomes is given. Its `held_out` are the targets' predicted scores."""

    texts: list[str]
    scores: list[list[float | None]]
    """For each text, each target's, if it was tried."""
    encoder_folder: str
    layers: int
    max_tokens: int
    threads: int
    out: str


class Step(msgspec.Struct, frozen=True, tag=True):
    """How far the trainer is through one stage of its work."""

    stage: str
    done: int
    total: int


class Trained(msgspec.Struct, frozen=True, tag=True):
    """The classifier is written. This says what was chosen, and how well it does."""

    adapted: bool
    layers: int
    strength: float
    held_out: list[list[float]]
    """For each example, the classes' probabilities from a head fitted to all the others."""
    likeness: list[float] = []
    """For each example, held out likewise."""
    adapter: str = ""


class Failed(msgspec.Struct, frozen=True, tag=True):
    error: str


TrainerMessage = Step | Trained | Failed
"""One line of the trainer's output: any number of steps, then one of the other two."""
