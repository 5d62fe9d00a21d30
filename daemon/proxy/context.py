"""What the phases of a proxied request share."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from aiohttp import web

from ...router.apis import ApiName, Basis, Endpoint, ReplyReader, Rewriter
from ...router.conversation.opening import Opening
from ...router.policy.selection import Choice, Refusal
from ...router.privacy import Mask
from ...router.wire import MAX_LINE_BYTES
from ...router.wire.logs import LoggedAttempt, LoggedRequest
from ..core.admission import MAX_BYTES, Overloaded, Permit
from ..core.affinity import Holder
from ..core.budgets import Reservation
from ..core.context import Context
from ..system.logs import log
from ..targets.attempt import Attempt
from ..targets.client import Call
from ..targets.failures import Failure
from ..targets.replica import Replica
from .downstream import Downstream
from .replies import ROUTE_HEADER, route_line

if TYPE_CHECKING:
    from ...router.apis.translation import Translation


@dataclass(slots=True)
class Exchange:
    """The request as it went to one replica, and that replica's reply."""

    attempt: Attempt
    api: ApiName
    row: LoggedAttempt
    reason: str
    """Why the target was chosen."""
    translation: "Translation | None" = None
    mask: Mask | None = None
    dropped: tuple[str, ...] = ()
    """Top-level fields that the target refuses."""
    added_usage: bool = False
    """Turnout asked for the usage event, so the client must not get it."""
    reservation: Reservation | None = None
    cost: float | None = None
    call: Call = field(init=False)
    reader: ReplyReader | None = None
    rewriters: list[Rewriter] = field(default_factory=list)
    held: bytes = b""
    """The start of the reply, rewritten for the client, which was read in order to judge it."""
    failure: Failure | None = None
    may_repeat: bool = False
    """It failed for how the replica was asked, so the same one may be asked in another way."""

    @property
    def replica(self) -> Replica:
        return self.attempt.replica

    @property
    def hidden(self) -> list[bytes]:
        """The target's own credentials, which must not reach the client if it repeats them."""
        key, in_url = self.attempt.key, self.replica.address.secrets
        return [key.encode(), *in_url] if key else in_url

    def rewrite(self, chunk: bytes, last: bool) -> bytes:
        for rewriter in self.rewriters:
            chunk = rewriter.feed(chunk, last)
        return chunk


@dataclass(slots=True, kw_only=True)
class ProxyContext(Context):
    request: web.Request
    endpoint: Endpoint
    row: LoggedRequest
    """Its line in the request log, which the phases fill in."""
    client: Downstream
    permit: Permit = field(init=False)
    data: bytes | None = None
    """The body as it was sent, after decompression."""
    turns_span: tuple[int, int] | None = None
    streamed: bool = False
    in_background: bool = False
    """The target goes on writing after it has replied, or after its stream is cut."""
    exchanges: list[Exchange] = field(default_factory=list)
    unusable: Exchange | None = None
    """An exchange whose reply was paid for, but is being asked for again."""
    began: float = field(default_factory=time.perf_counter)
    _counted: tuple[Counter[str], str, int] | None = None
    _copy_bytes: int = 0

    def begin_exchange(self, attempt: Attempt, choices: list[Choice]) -> Exchange:
        name = attempt.replica.name
        _, reason, api = next(choice for choice in choices if choice.target == name)
        exchange = Exchange(attempt, api or self.endpoint.api, LoggedAttempt(name), reason)
        self.exchanges.append(exchange)
        self.row.attempts.append(exchange.row)
        self.row.masked = 0
        self.name_target(name)
        return exchange

    def ask_again(self, exchange: Exchange, why: str) -> None:
        """Sets an unusable reply aside, and leaves only the row's `escalate_to` to be tried."""
        self.unusable, exchange.row.failure = exchange, why
        self.escalate(why)
        others = [name for name in self.candidates if name not in self.escalate_to]
        self.constraints.ruled_out |= dict.fromkeys(others, Refusal(f"escalated: {why}"))

    def take_back_unusable(self) -> Exchange | None:
        if exchange := self.unusable:
            exchange.row.failure = exchange.row.cost = None
        return exchange

    def take_answer(self, exchange: Exchange) -> Holder:
        """Notes in the log whose answer the client gets, and returns what to remember of that."""
        row, replica, decision = self.row, exchange.replica, self.decision
        self.name_target(replica.name)
        row.reason = exchange.reason
        row.skipped.pop(replica.name, None)
        row.translated = exchange.api if exchange.translation else None
        row.escalated = self.escalated if replica.name in self.escalate_to else None
        signer = next(reversed(self.memory.signers.values()), None)
        if signer and signer.target != replica.name and self.is_billed:
            row.moved_from = signer.target
            log.warning(
                "a conversation with signed reasoning moved from %s to %s",
                signer.target,
                replica.name,
            )
        return Holder(
            replica.name,
            replica.address.shown,
            decision.label,
            decision.confidence,
            row.conversation,
            self.memory.issuer.key if self.memory.issuer else self.key,
            self.lasting_private,
        )

    def hold_body_for(self, target: str, held: Counter[str]) -> None:
        """Counts the body against one target, whose queue must leave room for others' requests."""
        self._stop_counting()
        if held[target] + self.permit.size > MAX_BYTES - MAX_LINE_BYTES > 0:
            raise Overloaded(f"too many large requests are waiting for {target}")
        held[target] += self.permit.size
        self._counted = held, target, self.permit.size

    def charge_for_copy(self, size: int) -> None:
        """A body that is rewritten for a target is held twice until that target answers."""
        if size != self._copy_bytes and self._counted:
            self.permit.grow(size - self._copy_bytes)
            self._copy_bytes, (held, target, _) = size, self._counted
            self.hold_body_for(target, held)

    def release_body(self) -> None:
        """Drops all that is large, since a stream may last minutes."""
        self._stop_counting()
        self.permit.release()
        self.data, self.reading.body, self.constraints.body = None, {}, {}
        self.reading.opening = Opening()
        for exchange in self.exchanges:
            if exchange.translation:
                exchange.translation.body = {}

    def _stop_counting(self) -> None:
        if self._counted:
            held, target, size = self._counted
            held[target] -= size
            self._counted = None

    def name_target(self, name: str | None) -> None:
        """Says, in the log and in the route header, whose reply the client is to get."""
        self.row.target, decision = name, self.decision
        line = route_line(decision.label, decision.confidence, name or "none")
        self.client.headers[ROUTE_HEADER] = line

    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self.began) * 1000, 2)

    @property
    def is_billed(self) -> bool:
        """Counting tokens, and fetching or deleting what is stored, cost nothing."""
        return not self.endpoint.counts and self.endpoint.basis is not Basis.ID
