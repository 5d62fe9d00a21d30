"""What one scorer owes, and so what more it can be given."""

from dataclasses import dataclass, field

from .jobs import Lane, Ticket


@dataclass(slots=True)
class Batch:
    tickets: dict[int, Ticket]
    size: int
    since: float


@dataclass(eq=False)
class Desk:
    batches: dict[Lane, Batch] = field(default_factory=dict)
    """At most one in each lane, and never an empty one."""
    last_lane: Lane = Lane.TYPED
    last_given: float = 0.0
    flaws: int = 0
    """Bad answers in a row."""
    unwanted_since: float | None = None
    """When the typed work that it holds was first seen to have nobody waiting for it."""

    @property
    def owed(self) -> list[Ticket]:
        return [ticket for batch in self.batches.values() for ticket in batch.tickets.values()]

    def turns(self) -> tuple[Lane, Lane]:
        """The lanes take turns, so that neither starves the other."""
        if self.last_lane is Lane.TYPED:
            return Lane.ROUTES, Lane.TYPED
        return Lane.TYPED, Lane.ROUTES

    def is_open(self, lane: Lane, *, interleaves: bool) -> bool:
        if not self.batches:
            return True
        return interleaves and lane not in self.batches and not self.owed[0].suspect

    def give(self, lane: Lane, tickets: dict[int, Ticket], now: float) -> None:
        self.batches[lane] = Batch(tickets, len(tickets), now)
        self.last_lane, self.last_given = lane, now
        for ticket in tickets.values():
            ticket.given_at = ticket.given_at or now

    def take(self, number: int) -> tuple[Ticket, Batch] | None:
        for lane, batch in self.batches.items():
            if ticket := batch.tickets.pop(number, None):
                if not batch.tickets:
                    del self.batches[lane]
                    self.unwanted_since = None if lane is Lane.TYPED else self.unwanted_since
                return ticket, batch
        return None
