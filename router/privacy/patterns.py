"""Regular expressions that run in linear time, and let other threads run meanwhile.

RE2 is imported on first use, so a command that searches nothing does not pay for it.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

MAX_MEMORY = 64 << 20


class PatternError(ValueError):
    """RE2 cannot compile a pattern."""


def _options(longest: bool = False) -> Any:
    import re2

    options = re2.Options()
    options.log_errors, options.max_mem, options.longest_match = False, MAX_MEMORY, longest
    return options


@lru_cache(256)
def compile_pattern(pattern: str, *, longest: bool = False) -> Any:
    """The result searches UTF-8 bytes as well as text."""
    import re2

    try:
        return re2.compile(pattern, _options(longest))
    except re2.error as error:
        raise PatternError(error.args[0].decode(errors="replace")) from None


def literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


class PatternSet:
    """Says which of many patterns occur in a text, in one pass over it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        import re2

        self._set = re2.Set.SearchSet(_options())
        try:
            for pattern in patterns:
                self._set.Add(pattern)
            # RE2 reports a failed search as "no match". This one always matches, so we can tell.
            self._canary = self._set.Add(r"\A")
            self._set.Compile()
        except re2.error:
            raise PatternError("together the patterns are too large") from None

    def search(self, data: bytes) -> list[int]:
        """The indices of the patterns that occur."""
        found: list[int] | None = self._set.Match(data)
        if not found:
            raise MemoryError("RE2 could not finish a search")
        found.remove(self._canary)
        return found
