"""Laya's input: one sequence for each question, within the checkpoint's token budgets.

    [CLS] choice question: ... [SEP] [MASK] option [MASK] option ... [SEP] state [SEP]

The model scores each option at its [MASK].
"""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from tokenizers import Tokenizer

from ...kernels.ops import Tokens
from ...router.wire import Question, RequestError
from ..checkpoint import CheckpointError, read_json, read_tokenizer

KINDS = ("choice", "score", "noul")
NOUL_DESCRIPTIONS = ("no, the statement does not hold", "yes, the statement holds")
MAX_OPTION_TOKENS = 48
INSTRUCTION_RESERVE = 16
LEAST_INSTRUCTION_TOKENS = 8
LEAST_OPTION_TOKENS = 4

Keep = Literal["start", "end", "both"]


class LayaPrompt(NamedTuple):
    tokens: Tokens
    """Its picks are the first token, then the options' markers."""
    state_dropped: int
    question_dropped: int


def option_texts(question: Question) -> list[str]:
    pairs = list(zip(question.labels, question.descriptions, strict=True))
    if question.type == "score":
        texts = [f"level {label}: {about}" for label, about in pairs]
    elif question.type == "noul":
        texts = [
            f"{label}: {about or NOUL_DESCRIPTIONS[i]}" for i, (label, about) in enumerate(pairs)
        ]
    else:
        texts = [f"{label}: {about}" if about else str(label) for label, about in pairs]
    return [texts[i] for i in question.order] if question.order else texts


class Vocabulary(NamedTuple):
    tokenizer: Tokenizer
    cls: int
    sep: int
    mask: int


def read_vocabulary(folder: Path) -> Vocabulary:
    tokenizer = read_tokenizer(folder / "tokenizer.json")
    path = folder / "tokenizer_config.json"
    settings = read_json(path, dict[str, Any])
    if (older := folder / "special_tokens_map.json").exists():
        settings = read_json(older, dict[str, Any]) | settings
    ids: list[int] = []
    for role in ("cls_token", "sep_token", "mask_token"):
        token = settings.get(role)
        token = token.get("content") if isinstance(token, dict) else token
        if (number := tokenizer.token_to_id(str(token))) is None:
            raise CheckpointError(f"{path}: {role} names no token of the tokenizer")
        ids.append(number)
    return Vocabulary(tokenizer, *ids)


class Prompter:
    def __init__(self, folder: Path | Vocabulary, max_len: int, head_max_len: int) -> None:
        self._max_len, self._head_max_len = max_len, head_max_len
        vocabulary = folder if isinstance(folder, Vocabulary) else read_vocabulary(folder)
        self._tokenizer, self._cls, self._sep, self._mask = vocabulary
        self._mask_text = str(self._tokenizer.id_to_token(self._mask))

    def encode(self, text: str) -> list[int]:
        # The batch form lets go of the interpreter, so that signs of life go on.
        text = text.replace(self._mask_text, " ")
        return list(self._tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids)

    def prompt(self, question: Question, state: list[int], keep: Keep | None) -> LayaPrompt:
        """With no `keep`, a question or state over its budget is refused rather than cut."""
        asked = self.encode(f"{question.type} question: {question.instructions}")
        options = [[self._mask, *self.encode(f" {text}")] for text in option_texts(question)]
        sizes = len(asked), sum(map(len, options)), max(map(len, options)) - 1
        asked, options = self._fit(asked, options)
        question_dropped = sizes[0] + sizes[1] - len(asked) - sum(map(len, options))
        if question_dropped and not keep:
            raise _over(
                question,
                f"its instructions take {sizes[0]} tokens and its options {sizes[1]}, the longest "
                f"{sizes[2]}; the budget is {self._head_max_len} in all, of which "
                f"{INSTRUCTION_RESERVE} are for instructions, and {MAX_OPTION_TOKENS} an option",
            )

        ids, picks = [self._cls, *asked, self._sep], [0]
        for option in options:
            picks.append(len(ids))
            ids += option
        ids.append(self._sep)
        if picks[-1] >= self._max_len:
            raise RequestError(
                "too_large",
                f"questions.{question.id}: even cut, its {len(options)} options take {len(ids)} "
                f"tokens, and the model reads {self._max_len}",
            )

        room = max(0, self._max_len - len(ids) - 1)
        dropped = max(0, len(state) - room)
        if not keep and len(ids) + len(state) >= self._max_len:
            raise _over(
                question,
                f"the state takes {len(state)} tokens, and the question leaves {room} of the "
                f"model's {self._max_len}",
            )
        head = room if keep == "start" else room // 2 if keep == "both" else 0
        ids += [*state[:head], *state[head + dropped :], self._sep]
        tokens = Tokens(ids[: self._max_len], picks, KINDS.index(question.type))
        return LayaPrompt(tokens, dropped, question_dropped)

    def _fit(self, asked: list[int], options: list[list[int]]) -> tuple[list[int], list[list[int]]]:
        """Options are cut first, evenly, and the instructions get what is left."""
        options = [option[: 1 + MAX_OPTION_TOKENS] for option in options]
        budget = self._head_max_len - INSTRUCTION_RESERVE
        if sum(map(len, options)) > budget:
            each = max(LEAST_OPTION_TOKENS, budget // len(options))
            options = [option[:each] for option in options]
        left = self._head_max_len - sum(map(len, options))
        return asked[: max(LEAST_INSTRUCTION_TOKENS, left)], options


def _over(question: Question, counts: str) -> RequestError:
    message = f"questions.{question.id}: {counts}. Shorten it, or start with --allow-truncation."
    return RequestError("too_large", message)
