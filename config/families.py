"""The model families, one row each. Nothing else branches on a family's name.

The supervisor and the scorers both import this, so a row names its code and does not import it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Family:
    name: str
    marker: str
    """The JSON file that marks a folder as this family's. Empty if a model is a single file."""
    loader: str
    """A function from an Assignment to an Answerer and its Graph."""
    budget: str
    """How much it reads, for `doctor`. It may name the marker's fields and Turnout's `settings`."""
    defaults: Mapping[str, int] = field(default_factory=dict)
    """Default values for the fields that the marker may leave out."""
    releases: tuple[str, ...] = ()
    """Its names in models.json."""
    variants: Mapping[str, str] = field(default_factory=dict)
    """The release for each variant. Variants after the first are folders inside the first."""
    called: str | None = None
    """What a folder's model is called in replies, if not by the folder's name."""
    trained: bool = False
    """Its marker is a Manifest, which names its classes and the encoder under it."""
    labelled: bool = False
    """Its marker is a Labelling, as transformers writes one."""
    fetched_on_use: bool = False
    """A release is downloaded when it is first named, and not only by `turnout fetch`."""
    small: bool = False
    """Its steps take microseconds, so more than a few threads would only slow it down."""
    unused: tuple[str, ...] = ()
    """Prefixes of the tensors that are never loaded."""


CLASSIFIER = Family(
    "classifier",
    marker="classifier.json",
    loader="turnout.scorers.families.classifier:load",
    budget="reads at most {max_tokens}, from the head and the tail of a longer text",
    trained=True,
    small=True,
)
OUTCOMES = Family(
    "outcomes",
    marker="outcomes.json",
    loader="turnout.scorers.families.outcomes:load",
    budget=CLASSIFIER.budget,
    trained=True,
    small=True,
)
LAYA = Family(
    "laya",
    marker="rl_agent_config.json",
    loader="turnout.scorers.families.laya:load",
    budget="{max_len} for each question, of which {head_max_len} for its instructions and options",
    defaults={"max_len": 512, "head_max_len": 192},
    releases=("laya", "laya-multilingual", "laya-typed-decisions"),
    variants={
        "english": "laya",
        "multilingual": "laya-multilingual",
        "typed-decisions": "laya-typed-decisions",
    },
    called="laya",
)
GLINER = Family(
    "gliner",
    marker="encoder_config/config.json",
    loader="turnout.scorers.families.gliner:load",
    budget="{settings.max_tokens} for the questions and the state together (--max-tokens)",
    releases=("gliner2.5-decide",),
    called="gliner2.5-decide",
    unused=("span_rep.", "count_"),
)
LAYA_GGUF = Family(
    "laya-gguf",
    marker="",
    loader="turnout.scorers.families.laya_gguf:load",
    budget="the file's laya.max_len for each question",
)
SEQUENCE_CLASSIFIER = Family(
    "sequence-classifier",
    marker="config.json",
    loader="turnout.scorers.families.sequence:load",
    budget="{max_position_embeddings} for the state and one option, or --max-tokens if less",
    defaults={"max_position_embeddings": 512},
    releases=("nli",),
    labelled=True,
    fetched_on_use=True,
)

FAMILIES = {f.name: f for f in (OUTCOMES, CLASSIFIER, LAYA, GLINER, LAYA_GGUF, SEQUENCE_CLASSIFIER)}
"""A folder belongs to the first family whose marker file it holds."""
