"""Finds the lines of a log, of decisions or outcomes, that a full disk or a crash cut short.

It works on bytes, because half a character would make the whole file look like Windows-1252.
"""

import re

from ....router.wire import RequestError, decode

OPENING = b'{"version":'
LOG_LINE = re.compile(rb'\{"version": ?\d+, ?(?:"time":.*"source"|"grading"):')


def without_torn_lines(data: bytes) -> tuple[bytes, list[int]]:
    """A log with those lines blank, and their numbers. Any other file comes back as it is."""
    lines, torn = data.split(b"\n"), []
    if not any(map(LOG_LINE.match, lines)):
        return data, []
    for index, line in enumerate(lines):
        start = line.strip(b"\0\r ")[: len(OPENING)]  # a crash can leave zeros for lost blocks
        if line.strip() and not _parses(line) and (OPENING.startswith(start) or OPENING in line):
            joined = line[line.rfind(OPENING) :]  # the next entry may have gone on the same line
            lines[index] = joined if OPENING in line and _parses(joined) else b""
            torn.append(index + 1)
    return b"\n".join(lines), torn


def _parses(line: bytes) -> bool:
    try:
        decode(line)
    except RequestError:
        return False
    return True
