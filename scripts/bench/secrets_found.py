"""How many made-up secrets Turnout masks, and how many ordinary files it changes.

    secrets_found.py DETECT_SECRETS FOLDER...

DETECT_SECRETS is the path of that program. The ordinary files are a sample from the folders:
source, lock files, and the logs of any git repositories. Their examples with a blank for a key are
filled in too. Turnout catches a secret if no eight characters of it in a row are left.
detect-secrets catches it if it reports anything in the file.
"""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from results import Cell, record
from secret_samples import Sample, in_blanks, samples

from turnout.router.privacy import Mask, Scanner

SOURCE = {".py", ".js", ".ts", ".c", ".h", ".pm", ".sh", ".go", ".rs", ".yml", ".yaml", ".toml"}
LOCKS = (".lock", "-lock.json", "-lock.yaml", "go.sum")
MANUALS = {".md", ".rst", ".txt", ".py", ".pod", ".yml", ".yaml", ".example"}
MOST_FILES, LARGEST_FILE, PIECE_LINES = 3000, 100_000, 400
SCANNER = Scanner()


def masked(text: str) -> str:
    raw = json.dumps({"messages": [{"role": "tool", "content": text}]}).encode()
    sent = Mask(b"key", SCANNER.scan(raw).secrets).request(raw)
    return str(json.loads(sent)["messages"][0]["content"])


def turnout_finds(sample: Sample) -> bool:
    text = masked(sample.text)
    pieces = (line[i : i + 8] for line in sample.secret.split() for i in range(len(line) - 7))
    return text != sample.text and not any(piece in text for piece in pieces)


def peer_finds(program: str, every: Sequence[Sample]) -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        names = [f"{i}.{sample.suffix}" for i, sample in enumerate(every)]
        for name, sample in zip(names, every, strict=True):
            Path(folder, name).write_text(sample.text)
        # Without --no-verify it would send what it finds to the providers.
        command = [program, "--cores", "1", "scan", "--all-files", "--no-verify"]
        found = json.loads(subprocess.check_output(command, cwd=folder))["results"]
    return [name in found for name in names]


def pieces(kind: str, text: str) -> Iterator[Sample]:
    """A long text as an agent would read it, some lines at a time."""
    lines = text.splitlines(keepends=True)
    for start in range(0, len(lines), PIECE_LINES):
        yield Sample(kind, "txt", "".join(lines[start : start + PIECE_LINES]), "")


def examples(paths: Sequence[Path]) -> Iterator[Sample]:
    manuals = (path for path in paths if path.suffix in MANUALS or path.name == "METADATA")
    texts = ((path.suffix[1:] or "md", path.read_text(errors="replace")) for path in manuals)
    return in_blanks((suffix, text) for suffix, text in texts if "your" in text.lower())


def ordinary(folders: Sequence[Path], paths: Sequence[Path]) -> Iterator[Sample]:
    sized = ((path, path.stat().st_size) for path in paths if path.suffix in SOURCE)
    distinct = {(path.name, size): path for path, size in sized if 0 < size < LARGEST_FILE}
    for path in random.Random(0).sample([*distinct.values()], min(len(distinct), MOST_FILES)):
        yield Sample("Source files", path.suffix[1:], path.read_text(errors="replace"), "")
    for path in paths:
        if path.name.endswith(LOCKS):
            yield from pieces("Lock files", path.read_text(errors="replace"))
    for folder in folders:
        if (folder / ".git").exists():
            for options in (["--stat"], ["--patch", "-300", "--", "*.py"]):
                log = subprocess.check_output(["git", "log", *options], cwd=folder)
                yield from [*pieces("Git logs", log.decode(errors="replace"))][:200]


def table(every: Sequence[Sample], peer: str, heading: str, step: int = 1) -> list[dict[str, Cell]]:
    """detect-secrets is slow, so it may be given only every `step`th sample."""
    ours = [*zip(every, map(turnout_finds, every), strict=True)]
    theirs = [*zip(every[::step], peer_finds(peer, every[::step]), strict=True)]
    rows: list[dict[str, Cell]] = []
    for kind in [*dict.fromkeys(sample.kind for sample in every), "All"]:
        a, b = ([hit for s, hit in each if kind in (s.kind, "All")] for each in (ours, theirs))
        shares = {"Turnout": f"{fmean(a):.1%}", "detect-secrets": f"{fmean(b):.1%}"}
        rows.append({heading: kind, "Count": len(a), **shares})
    return rows


if __name__ == "__main__":
    peer, folders = sys.argv[1], [*map(Path, sys.argv[2:])]
    paths = sorted(path for folder in folders for path in folder.rglob("*") if path.is_file())
    record("secrets-caught", table([*samples()], peer, "Made-up secrets caught"))
    record("secrets-in-examples", table([*examples(paths)], peer, "Made-up secrets caught")[:1])
    files = [*ordinary(folders, paths)]
    record("secrets-mistaken", table(files, peer, "Ordinary texts changed or reported", step=6))
