"""The options of a choice, and the texts that stand for each when it is compared with requests."""

import re
from typing import NamedTuple

from ...router.wire import Question, as_text

PHRASINGS = ("{}", "Help with {}", "I have a question about {}.", "can you {}", "tell me the {}")
"""A bare name is no request. Put as several, and averaged, it lies nearer to its own."""

WORD_BREAK = re.compile(r"[-_]+|(?<=[a-z])(?=[A-Z][a-z])")
THE_REST = re.compile(
    r"(others?|none|none of (the above|these|them|the other \w+)|(any|every|some)thing else"
    r"|(any |all |some )?other (request|topic|question|subject|message)s?|out of scope)"
    r"(\W*| ?[,:;(].*)",
    re.IGNORECASE,
)


class ChoiceOption(NamedTuple):
    name: str
    description: str = ""
    examples: tuple[str, ...] = ()

    @property
    def words(self) -> str:
        return WORD_BREAK.sub(" ", self.name).strip()

    @property
    def takes_the_rest(self) -> bool:
        """It means "none of the others", which no request resembles."""
        return bool(THE_REST.fullmatch(self.description.strip() or self.words))

    @property
    def share_of_examples(self) -> float:
        """Of what is known of it, counting its name and description as one."""
        return len(self.examples) / (len(self.examples) + 1)

    def texts(self) -> list[str]:
        return [*self.phrasings(), *self.examples]

    def phrasings(self) -> list[str]:
        subject = f"{self.words}: {self.description}" if self.description else self.words
        return [phrasing.format(subject) for phrasing in PHRASINGS]


def options_of(question: Question) -> list[ChoiceOption]:
    names = map(as_text, question.labels)
    return [
        ChoiceOption(name, description, tuple(sorted(set(question.examples.get(name, ())))))
        for name, description in zip(names, question.descriptions, strict=True)
    ]
