"""A rule of the policy: conditions on a request, and the class that they give it."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property

from ..conversation.bodies import output_asked
from ..privacy.patterns import compile_pattern
from ..privacy.scanner import Findings, marker_pattern
from ..wire import Json

EMPTY: tuple[object, ...] = (None, "", [], {})


@dataclass(frozen=True)
class Rule:
    """Every condition that is given must hold. A condition holds if any of its values does."""

    label: str
    prefix: tuple[str, ...] = ()
    contains: tuple[str, ...] = ()
    matches: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    has_field: tuple[str, ...] = ()
    max_tokens_at_most: int | None = None
    private: bool = False
    """Its class has an `only` row, so `contains` and `matches` look at the whole request."""
    allows_unreadable: bool = False

    @cached_property
    def markers(self) -> list[list[str]]:
        """The patterns that a scanner must look for: a list for each condition on the text."""
        conditions = [[*map(marker_pattern, self.contains)], [*map(_by_line, self.matches)]]
        return [patterns for patterns in conditions if patterns and self.private]

    def holds(self, text: str, body: Json, findings: Findings | None = None) -> bool:
        """`text` is the opening. A private rule reads `findings` for `contains` and `matches`."""
        if self.has_field and all(body.get(f) in EMPTY for f in self.has_field):
            return False
        if self.prefix and not text.startswith(self.prefix):
            return False
        if self.model and body.get("model") not in self.model:
            return False
        if self.max_tokens_at_most is not None:
            asked = output_asked(body)
            if asked is None or asked > self.max_tokens_at_most:
                return False
        if findings is not None:
            if findings.unreadable and not self.allows_unreadable:
                return True
            return not any(map(findings.markers.isdisjoint, self.markers))
        if self.contains and not any(piece in text for piece in self.contains):
            return False
        data = text.encode(errors="replace") if self.matches else b""
        return not self.matches or any(
            compile_pattern(_by_line(m)).search(data) for m in self.matches
        )


def _by_line(pattern: str) -> str:
    """Makes `^` and `$` match at each line, since a request has no one start or end.

    Its accents are composed, as they are in the text that a private rule is matched against.
    """
    return f"(?m){unicodedata.normalize('NFC', pattern)}"
