"""The text fields of a multipart form, as the transcription and image routes take it."""

import re
from collections.abc import Callable, Iterator
from email.message import Message

from aiohttp import web

from ...router.wire import RequestError, invalid

MOST_PARTS = 256
NAME = re.compile(rb'(?i)content-disposition:[^\r\n]*?\bname="?([^";\r\n]*)')
MEDIA = re.compile(rb"(?i)\bfilename\*?=|content-type: *(?:audio|image|video)/")


class Form:
    def __init__(self, data: bytes, boundary: str) -> None:
        self._delimiter = b"\r\n--" + boundary.encode(errors="replace")
        self._parts = (b"\r\n" + data).split(self._delimiter, MOST_PARTS)
        if len(self._parts) > MOST_PARTS:
            raise RequestError("too_large", f"the form is over the limit of {MOST_PARTS} parts")
        if len(self._parts) < 3 or not self._parts[-1].startswith(b"--"):
            raise invalid("the multipart body has no parts, or lacks its closing boundary")

    @classmethod
    def of(cls, request: web.Request, data: bytes) -> "Form | None":
        if not (content_type := request.headers.get("Content-Type", "")).startswith("multipart/"):
            return None
        header = Message()
        header["Content-Type"] = content_type
        return cls(data, header.get_boundary(""))

    def fields(self) -> dict[str, str]:
        """The values of a repeated name are joined."""
        fields: dict[str, str] = {}
        for _, name, _, text in self._texts():
            fields[name] = f"{fields[name]}\n{text}" if name in fields else text
        return fields

    def rewritten(self, model: str | None, change: Callable[[str], str]) -> bytes:
        """The form with another `model`, and with `change` applied to each other text."""
        parts = list(self._parts)
        for position, name, head, text in self._texts():
            if (new := model if model and name == "model" else change(text)) != text:
                parts[position] = head + new.encode()
        if model and "model" not in self.fields():
            head = b'\r\nContent-Disposition: form-data; name="model"\r\n\r\n'
            parts.insert(1, head + model.encode())
        return self._delimiter.join(parts).removeprefix(b"\r\n")

    def _texts(self) -> Iterator[tuple[int, str, bytes, str]]:
        for position, part in enumerate(self._parts[1:-1], start=1):
            head = part[: part.find(b"\r\n\r\n", 0, 4096) + 4]
            if not MEDIA.search(head):
                name = found[1].decode(errors="replace") if (found := NAME.search(head)) else ""
                yield position, name, head, part[len(head) :].decode(errors="replace")
