"""A sequence classifier's config.json, as far as the supervisor and the scorer both read it."""

import msgspec

ARCHITECTURES = {
    "deberta-v2": "DebertaV2ForSequenceClassification",
    "modernbert": "ModernBertForSequenceClassification",
}
"""By `model_type`. transformers files DeBERTa-v3 under v2."""


class Labelling(msgspec.Struct, frozen=True):
    model_type: str = ""
    architectures: list[str] | None = None
    problem_type: str | None = None
    id2label: dict[int, str | int] = msgspec.field(
        default_factory=lambda: {0: "LABEL_0", 1: "LABEL_1"}
    )

    def __post_init__(self) -> None:
        found, wanted = self.architectures, ARCHITECTURES.get(self.model_type)
        if wanted is None or (found and wanted not in found):
            raise ValueError(
                f"the architecture {', '.join(found or [self.model_type or 'that it has'])} is not "
                "supported; Turnout runs DeBERTa-v3 and ModernBERT sequence classifiers"
            )
        if self.problem_type == "regression":
            raise ValueError("problem_type 'regression' is not supported: it has no classes")
        if not self.id2label or sorted(self.id2label) != list(range(len(self.id2label))):
            raise ValueError("id2label must name each output, counting from 0")
        if len(set(self.labels)) < len(self.labels):
            raise ValueError("id2label gives two outputs one name")

    @property
    def labels(self) -> list[str]:
        """The labels in order. A model with one output gets two: its label and the opposite."""
        names = [str(name) for _, name in sorted(self.id2label.items())]
        return names if len(names) > 1 else [f"not_{names[0]}", names[0]]

    @property
    def entailment(self) -> int | None:
        """Which label says that a premise entails a hypothesis, if the model was trained so."""
        return next((i for i, n in enumerate(self.labels) if n.lower().startswith("entail")), None)

    @property
    def independent(self) -> bool:
        """Any number of the labels may hold at once."""
        return self.problem_type == "multi_label_classification" and len(self.id2label) > 1
