"""The estimate of tokens as a share of SmolLM2's count, on texts that it was not fitted to.

Usage: scripts/bench/tokens.py REQUESTS.jsonl...   (rows with a `text`; the longer ones are counted)
"""

import json
import random
import statistics
import sys
from pathlib import Path

import results

from turnout.router.conversation.tokens import estimate_tokens

sys.path.append(str(Path(__file__).parents[2] / "tests/support"))
from token_samples import samples, tokenizer

SHORTEST_REQUEST = 500


def main() -> None:
    kinds = samples(random.Random(1), each=100)
    del kinds["English prose"]  # its sources are too few to hold any out
    lines = [line for path in sys.argv[1:] for line in Path(path).read_bytes().splitlines()]
    texts = [json.loads(line)["text"] for line in lines]
    requests = [text for text in texts if len(text) >= SHORTEST_REQUEST and text.isascii()]
    count, rows = tokenizer().encode, []
    for kind, texts in ({"English requests": requests} | kinds).items():
        ratios = [estimate_tokens(text) / len(count(text)) for text in texts]
        spread = {
            "Lowest": min(ratios),
            "Median": statistics.median(ratios),
            "Highest": max(ratios),
        }
        rows.append({"Text": kind, "Samples": len(ratios)} | spread)
    results.record("tokens", rows)


if __name__ == "__main__":
    main()
