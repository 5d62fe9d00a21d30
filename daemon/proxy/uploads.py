"""Reads a request's body within limits of size and time, before and after decompression."""

import asyncio
import io
import sys
import zlib
from collections.abc import Callable
from typing import Any

from aiohttp import web

from ...router.wire import MAX_LINE_BYTES, too_long
from ..core.admission import Permit
from ..core.offload import LARGE_BYTES
from .replies import HttpError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SLOWEST_BYTES_PER_S = 32 << 10
MAX_FRAMES = 64

DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(16 + zlib.MAX_WBITS),
    "deflate": zlib.decompressobj,
    "zstd": zstd.ZstdDecompressor,
}


class Uploads:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s

    async def read(self, request: web.Request, permit: Permit, *, forms: bool = False) -> bytes:
        encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding != "identity" and encoding not in DECOMPRESSORS:
            known = ", ".join(DECOMPRESSORS)
            raise HttpError(
                415, "unsupported", f"Content-Encoding {encoding!r} is not one of {known}"
            )
        if not forms and request.headers.get("Content-Type", "").startswith("multipart/"):
            raise HttpError(415, "unsupported", "this route takes JSON, and not a multipart body")
        if (request.content_length or 0) > MAX_LINE_BYTES:
            raise too_long()
        data = await self._receive(request, permit)
        if encoding == "identity":
            return data
        if (plain := decompress(data, encoding, LARGE_BYTES)) is None:
            permit.grow(MAX_LINE_BYTES)  # until its real size is known
            plain = await asyncio.to_thread(decompress, data, encoding)
            permit.grow(-MAX_LINE_BYTES)
        if plain is None:
            raise too_long()
        permit.grow(len(plain) - len(data))
        return plain

    async def _receive(self, request: web.Request, permit: Permit) -> bytes:
        if request.content.is_eof():  # a small body comes with its headers
            permit.grow(len(data := request.content.read_nowait()))
            return data
        loop = asyncio.get_running_loop()
        began, received, size = loop.time(), io.BytesIO(), 0
        try:
            async with asyncio.timeout(self._timeout_s) as timeout:
                while chunk := await request.content.readany():
                    size += received.write(chunk)
                    if size > MAX_LINE_BYTES:
                        raise too_long()
                    permit.grow(len(chunk))
                    if not request.content.at_eof():
                        earned = began + size / SLOWEST_BYTES_PER_S
                        timeout.reschedule(min(earned, loop.time()) + self._timeout_s)
        except TimeoutError:
            raise HttpError(
                408, "timeout", f"the upload stalled or was too slow, after {size} bytes"
            ) from None
        except web.RequestPayloadError as error:
            raise HttpError(400, "bad_json", f"the body cannot be read: {error}") from None
        return received.getvalue()  # which makes no copy


def decompress(data: bytes, encoding: str, limit: int = MAX_LINE_BYTES) -> bytes | None:
    """None if it comes to more than the limit."""
    plain = b""
    try:
        for _ in range(MAX_FRAMES):
            frame = DECOMPRESSORS[encoding]()
            plain += bytes(frame.decompress(data, limit + 1 - len(plain)))
            if len(plain) > limit:
                return None
            if not frame.eof:
                raise ValueError("it is cut short")
            if not (data := frame.unused_data):
                return plain
        raise ValueError(f"it has more than {MAX_FRAMES} frames")
    except (ValueError, zlib.error, zstd.ZstdError) as error:
        raise HttpError(400, "bad_json", f"the body is not valid {encoding}: {error}") from None
