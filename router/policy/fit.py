"""Whether a request fits a target, allowing for how that target's tokenizer counts."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..conversation.needs import Needs
from ..conversation.tokens import Scripts
from .target import Target

LEAST_RATIOS = Scripts(1.0, 0.3, 0.7)
MOST_RATIOS = Scripts(1.15, 1.15, 2.2)
"""What a target's count may be, over Turnout's estimate, until the target has shown it."""
LEARNT_MARGIN = 0.07
LEARNING_RATE = 0.3
FEWEST_TOKENS_TO_LEARN = 200
BELIEVABLE_RATIOS = (0.15, 4.0)
TOKEN_PER_BYTE_RATIO = 3.1
"""For text beyond ASCII, on a tokenizer that has never seen its script."""
SAFE_MARGIN = 1.15


class OwnContext(NamedTuple):
    """What Ollama says of a model. It cuts a longer prompt silently, where others refuse it."""

    model: str
    default: int | None
    most: int | None
    """The most that a request can ask for."""

    def limit(self, asked: int | None) -> int | None:
        """`asked` is the context that the request itself sets."""
        context = asked or self.default
        return context and min(context, self.most or context)

    def why_it_would_cut(self, tokens: int, asked: int | None) -> str | None:
        reason = why_too_long(self.limit(asked), tokens)
        return reason and f"{reason}, and it would cut the conversation"


@dataclass
class Capacity:
    """What has been learnt of how much one target holds."""

    ratios: dict[int, float] = field(default_factory=dict)
    """Its count over the estimate, by position in `Scripts`."""
    own_context: OwnContext | None = None

    def why_it_would_cut(self, needs: Needs, model: str | None, asked: int | None) -> str | None:
        """By what Ollama last said. A prompt that is in doubt is checked as it is sent."""
        own = self.own_context
        return (
            own.why_it_would_cut(self.at_least(needs), asked)
            if own and own.model == model
            else None
        )

    def learn(self, needs: Needs, counted: int) -> None:
        """Attributes the error to the script that has most of the prompt, if one does."""
        tokens = max(needs.scripts)
        if tokens < max(FEWEST_TOKENS_TO_LEARN, needs.prompt_tokens / 2) or needs.images:
            return
        script = needs.scripts.index(tokens)
        known = self.ratios.get(script)
        ratio = (known or 1) + (counted - self.likely(needs)) / tokens
        if BELIEVABLE_RATIOS[0] <= ratio <= BELIEVABLE_RATIOS[1]:
            self.ratios[script] = known + LEARNING_RATE * (ratio - known) if known else ratio

    def likely(self, needs: Needs) -> int:
        return self._scaled(needs, Scripts(1, 1, 1), 1)

    def at_least(self, needs: Needs) -> int:
        return self._scaled(needs, LEAST_RATIOS, 1 - LEARNT_MARGIN)

    def at_most(self, needs: Needs) -> int:
        return self._scaled(needs, MOST_RATIOS, 1 + LEARNT_MARGIN)

    def safely(self, needs: Needs, non_ascii_ratio: float = TOKEN_PER_BYTE_RATIO) -> int:
        """A count that is very unlikely to be under, for a server that would not complain.

        A low ratio that was learnt is not used, since it may not hold for this kind of text.
        """
        plain, *others = needs.scripts
        extra = plain * max(self.ratios.get(0, 1) - 1, 0) + sum(others) * (non_ascii_ratio - 1)
        return round((needs.prompt_tokens + extra) * SAFE_MARGIN)

    def _scaled(self, needs: Needs, unlearnt: Scripts, margin: float) -> int:
        total = float(needs.prompt_tokens)
        for script, tokens in enumerate(needs.scripts):
            if tokens:
                ratio = self.ratios[script] * margin if script in self.ratios else unlearnt[script]
                total += tokens * (ratio - 1)
        return round(total)


UNKNOWN = Capacity()


def why_unfit(target: Target, needs: Needs) -> str | None:
    """Why a target cannot take a request, by the policy alone."""
    return why_unable(target, needs) or why_too_long(target.context, UNKNOWN.at_least(needs))


def why_unable(target: Target, needs: Needs) -> str | None:
    if needs.images and not target.images:
        return "it takes no images"
    if needs.tools and not target.tools:
        return "it takes no tools"
    return None


def why_too_long(context: int | None, tokens: int) -> str | None:
    if context is not None and tokens > context:
        return f"its context of {context} tokens is less than the {tokens} estimated"
    return None
