"""`turnout decide --ray`: Ray Data shares the lines among actors, and keeps their order."""

import asyncio
import logging
import os
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import ray
import ray.data
import uvloop

from ....router.wire import Lines, RequestError, decode, encode, too_long
from ...core.batch import ask_batch
from ...core.service import Service
from ...models.names import resolve
from ...settings import Settings
from .connection import plain_errors
from .resources import resources

BLOCK_LINES, BLOCK_BYTES = 128, 16 << 20
READ_BYTES = 1 << 20


def label(
    source: int, settings: Settings, variant: str | None, op: str | None, actors: int | None
) -> Iterator[bytes]:
    """A reply for each line of a descriptor. With no number of actors, Ray adds them as it can."""
    context = ray.data.DataContext.get_current()
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    # No node needs the file, and what memory cannot hold Ray spills to disk.
    blocks = [ray.put(_table(lines)) for lines in _blocks(source)]
    if not blocks:
        return
    replies = ray.data.from_arrow_refs(blocks).map_batches(
        Labeller,
        fn_constructor_args=(settings, variant, op),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(size=actors),
        **resources(settings),
    )
    with plain_errors():
        for table in replies.iter_batches(batch_size=None, batch_format="pyarrow"):
            yield from table["line"].to_pylist()


class Labeller:
    def __init__(self, settings: Settings, variant: str | None, op: str | None) -> None:
        self._settings, self._variant, self._op = settings, variant, op
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._service: Service | None = None

    def __call__(self, block: pa.Table) -> pa.Table:
        return _table(self._runner.run(self._answer_all(block["line"].to_pylist())))

    async def _answer_all(self, lines: list[bytes | None]) -> list[bytes | None]:
        if self._service is None:  # here, since Ray would start a failed constructor again
            service = Service(self._settings, resolve(self._settings.model, self._variant))
            await service.start()
            self._service = service
        return await asyncio.gather(*(self._answer(self._service, line) for line in lines))

    async def _answer(self, service: Service, line: bytes | None) -> bytes:
        try:
            if line is None:
                raise too_long()
            message = decode(line)
        except RequestError as error:
            return encode(error.reply())
        echo = {"id": message["id"]} if isinstance(message, dict) and "id" in message else {}
        with service.admission.admit(len(line), can_wait=True) as permit:
            reply = await ask_batch(service, message, permit, self._op)
        return encode(echo | reply)


def _blocks(source: int) -> Iterator[list[bytes | None]]:
    splitter, size = Lines(), 0
    block: list[bytes | None] = []
    for data in iter(partial(os.read, source, READ_BYTES), b""):
        for line in splitter.feed(data):
            block.append(line)
            size += len(line or b"")
            if len(block) == BLOCK_LINES or size >= BLOCK_BYTES:
                yield block
                block, size = [], 0
    if block := block + splitter.close():
        yield block


def _table(lines: list[bytes | None]) -> pa.Table:
    return pa.table({"line": pa.array(lines, pa.large_binary())})
