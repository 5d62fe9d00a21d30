"""Compares Turnout with `laya` and `gliner2` on full-size checkpoints, through the daemon.

With no arguments it builds and checks the stand-ins. Name folders, or fetched models such as
laya-typed-decisions, to check the real releases.
"""

import argparse
import os
from pathlib import Path

from cases import compare, random_strings, requests
from references import GlinerReference, LayaReference, reference_for
from standins import full_gliner, full_laya

from turnout.daemon.models.names import resolve
from turnout.daemon.tools.measuring.stopwatch import Parent
from turnout.scorers.families.gliner import Gliner
from turnout.scorers.families.gliner_words import split_words
from turnout.scorers.families.laya_prompt import Prompter

STRINGS = 20_000


def check_strings(folder: Path, reference: LayaReference | GlinerReference) -> None:
    gliner = isinstance(reference, GlinerReference)
    ours = Gliner(folder, 1, False) if gliner else Prompter(folder / "tokenizer", 1, 1)
    for text in random_strings(STRINGS, seed=1):
        assert ours.encode(text) == reference.encode(text), text
        if isinstance(reference, GlinerReference):
            assert list(split_words(text)) == reference.words(text), text
    print(f"  {STRINGS:,} random strings: the same token ids" + " and words" * gliner)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="NAME|DIR")
    parser.add_argument("--kernels", default="auto,numpy", help="paths to check, joined by commas")
    options = parser.parse_args()

    for folder in [resolve(name).folder for name in options.models] or [full_laya(), full_gliner()]:
        print(folder)
        reference = reference_for(folder)
        check_strings(folder, reference)
        expected = list(map(reference.expect, requests()))
        del reference
        for kernels in options.kernels.split(","):
            flags = ["--model", str(folder), "--allow-truncation"]
            with Parent(flags, os.environ | {"TURNOUT_KERNELS": kernels}) as daemon:
                errors = [
                    compare(case, lambda request: daemon.timed(request)[0]) for case in expected
                ]
                logits, probabilities = map(max, zip(*errors, strict=True))
                print(
                    f"  {daemon.greeting['scorers'][0]['kernels']}: {len(expected)} requests, same "
                    f"ids and decisions; logits within {logits:.1e}, answers {probabilities:.1e}"
                )


if __name__ == "__main__":
    main()
