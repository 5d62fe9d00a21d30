"""Fits the shares in config/tokens.json to SmolLM2's tokenizer. It takes a few seconds.

Each share starts as how often a token begins at that pair of groups. Ridge regression then moves
the shares so that whole texts come out a little over, since an estimate that is under loses a turn.
"""

import json
import random
import sys
from pathlib import Path

import numpy as np

from turnout.router.conversation.tokens import GROUPS, SHARES_PER_TOKEN, TABLE, pairs

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests/support"))
from token_samples import excerpts, paragraphs, samples, tokenizer  # noqa: E402

RIDGE = 0.1
AIMS = {"English prose": 1.04, "Latin-script prose": 1.05, "pangram": 1.1, "one word": 1.26}
USUAL_AIM = 1.09
LATER, LEAD = 14, 15


def texts_in(*patterns: str) -> list[str]:
    return [path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


def requests(*names: str) -> list[str]:
    """The classifier's training requests, as one text for each file."""
    files = texts_in(*(f"scripts/classifier/data/{name}.jsonl" for name in names))
    return [" ".join(json.loads(row)["text"] for row in rows.split("\n") if row) for rows in files]


def main() -> None:
    rng = random.Random(0)
    kinds = samples(rng, each=60)
    kinds["minified code"] = kinds["minified code"][:4]
    kinds["code"] += excerpts(rng, texts_in("kernels/**/*.[ch]", "kernels/**/*.cu"), 40)
    kinds["code"] += excerpts(rng, texts_in("daemon/**/*.py", "docs/*.md"), 40)
    kinds["English prose"] += excerpts(rng, requests("en-prose", "en-short"), 50) + paragraphs() * 3
    latin = requests("es", "fr", "id", "it", "pt", "tr", "vi")
    kinds["Latin-script prose"] = excerpts(rng, latin, 50) + excerpts(rng, requests("de"), 25)
    # What people pad a prompt with to try a limit stays near four characters to a token.
    kinds["pangram"] = ["The quick brown fox jumps over the lazy dog. " * 80] * 4
    kinds["one word"] = ["word " * 800] * 8
    texts = [(kind, text) for kind, found in kinds.items() for text in found]
    encodings = tokenizer().encode_batch([text for _, text in texts])

    seen, begun, rows = np.ones(256), np.ones(256), []
    for (_, text), encoding in zip(texts, encodings, strict=True):
        found = np.frombuffer(pairs(text), np.uint8)
        rows.append(np.bincount(found, minlength=256) / len(encoding))
        if text.isascii():
            seen += np.bincount(found, minlength=256)
            begun += np.bincount(found[[start for start, _ in encoding.offsets]], minlength=256)
    prior, free, least = (begun / seen).reshape(16, 16), np.ones((16, 16), bool), np.zeros((16, 16))

    # SmolLM2 is English: it spends three times what multilingual models do on Chinese. So other
    # scripts are set, at 0.65 for a character of two bytes and 0.9 for one of three.
    prior[:, LATER:], prior[LEAD, LATER], prior[LATER, LATER] = 0, 0.65, 0.25
    free[:, LATER] = free[LATER:, LEAD] = False
    # A run of one character is never free.
    np.fill_diagonal(least[:LATER, :LATER], 0.05)
    for group in b"Aax".translate(GROUPS):
        least[group, group] = 0.25

    counts, aims = np.array(rows), np.array([AIMS.get(kind, USUAL_AIM) for kind, _ in texts])
    prior, free, least = prior.ravel(), free.ravel(), least.ravel()
    shares = prior.copy()
    for _ in range(8):
        shares[free] = prior[free]
        moving = counts[:, free]
        system = moving.T @ moving + RIDGE * np.eye(free.sum())
        shares[free] += np.linalg.solve(system, moving.T @ (aims - counts @ shares))
        free &= shares >= least
        shares = np.maximum(shares, least)

    table = np.rint(shares * SHARES_PER_TOKEN).astype(int).reshape(16, 16).tolist()
    lines = ",\n".join(f"    [{', '.join(f'{share:2}' for share in row)}]" for row in table)
    head = "".join(f'  "{key}": {json.dumps(TABLE[key])},\n' for key in TABLE if key != "shares")
    (ROOT / "config/tokens.json").write_text(f'{{\n{head}  "shares": [\n{lines}\n  ]\n}}\n')


if __name__ == "__main__":
    main()
