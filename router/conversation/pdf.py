"""Counts a PDF's pages without parsing it."""

import re
import zlib
from contextlib import suppress

PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,400}?stream\r?\n", re.DOTALL)
MOST_STREAMS = 256
MOST_STREAM_BYTES = 1 << 18


def count_pages(pdf: bytes) -> int:
    """0 if none can be seen, as in an encrypted file. Pages may lie in compressed streams."""
    pages = len(PAGE.findall(pdf))
    for _, stream in zip(range(MOST_STREAMS), OBJECT_STREAM.finditer(pdf), strict=False):
        with suppress(zlib.error):
            packed = pdf[stream.end() : stream.end() + MOST_STREAM_BYTES]
            pages += len(PAGE.findall(zlib.decompressobj().decompress(packed, MOST_STREAM_BYTES)))
    return pages
