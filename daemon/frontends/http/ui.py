"""The live page at /ui, and what it polls."""

import base64
import hashlib
from collections import defaultdict, deque
from itertools import takewhile
from pathlib import Path
from string import Template

import msgspec
from aiohttp import web

from .... import __version__
from ....router.policy.target import Target
from ....router.wire import Json
from ....router.wire.logs import LoggedRequest
from ...core.budgets import Budgets
from ...core.service import Service
from ...core.totals import Totals, Traffic, class_name, is_failover
from ...proxy.replies import json_response
from ...system.logs import timestamp
from ...targets.pool import TargetPool

FOLDER = Path(__file__).with_name("page")
REQUESTS_KEPT = 300
FAILURES_KEPT = 3
TEXT_SHOWN = 400
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class RecentFailure(msgspec.Struct):
    message: str
    time: str
    """Of the last request that met it."""
    count: int


class LivePage:
    def __init__(self, service: Service, pool: TargetPool, budgets: Budgets) -> None:
        self._service, self._pool, self._budgets = service, pool, budgets
        self._since, self._traffic = timestamp(), Traffic()
        self._recent = deque[LoggedRequest](maxlen=REQUESTS_KEPT)
        self._failures = defaultdict[str, dict[str, RecentFailure]](dict)
        """Each target's last few failures by message, with the newest last."""
        frame, style, script = (
            (FOLDER / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
        )
        self._html = Template(frame).substitute(style=style, script=script)
        self._allowed = (
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "connect-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
        )

    def record(self, row: LoggedRequest) -> None:
        self._traffic.add(row)
        self._recent.appendleft(
            msgspec.structs.replace(row, text=row.text[:TEXT_SHOWN]) if row.text else row
        )
        for attempt in row.attempts:
            if attempt.failure:
                self._count_failure(attempt.target, attempt.failure, row.time)
        if row.error and row.target and row.attempts and not row.attempts[-1].failure:
            self._count_failure(row.target, row.error, row.time)

    async def page(self, _: web.Request) -> web.Response:
        headers = PRIVATE | {"Content-Security-Policy": self._allowed}
        return web.Response(text=self._html, content_type="text/html", headers=headers)

    async def data(self, request: web.Request) -> web.Response:
        """With `?after=ID`, it lists only the requests that ended after that one."""
        service, policy, traffic = self._service, self._service.policy, self._traffic
        states = {status.name: msgspec.to_builtins(status) for status in self._pool.status()}
        after, whole = request.query.get("after", ""), traffic.whole()
        response = json_response(
            {
                "version": __version__,
                "since": self._since,
                "model": service.model.name,
                "ready": service.ready,
                "targets": [
                    self._describe_target(name) | states.get(name, {})
                    for name in service.candidates(policy)
                ],
                "budgets": self._budgets.status(policy),
                "totals": whole,
                "saving": whole.saving,
                "by": {
                    field: [_named(name, totals) for name, totals in traffic.by(field).items()]
                    for field in ("label", "target", "key")
                },
                "cells": [
                    cell._asdict() | {"requests": t.requests} for cell, t in traffic.cells.items()
                ],
                "escalations": traffic.escalations.most_common(),
                "kept": REQUESTS_KEPT,
                "recent": [
                    _describe_request(row)
                    for row in takewhile(lambda row: row.id != after, self._recent)
                ],
            }
        )
        response.headers.update(PRIVATE)
        return response

    def _count_failure(self, target: str, message: str, time: str) -> None:
        failures = self._failures[target]
        earlier = failures.pop(message, None)
        failures[message] = RecentFailure(message, time, earlier.count + 1 if earlier else 1)
        if len(failures) > FAILURES_KEPT:
            del failures[next(iter(failures))]

    def _describe_target(self, name: str) -> Json:
        policy = self._service.policy
        target, rows = policy.targets.get(name, Target()), policy.rows.items()
        roles = [label for label, row in rows if name in row.targets]
        roles += [f"escalated {label}" for label, row in rows if name in row.escalate_to]
        return {
            "name": name,
            "model": target.model,
            "context": target.context,
            "hosted": target.hosted,
            "priced": target.price is not None,
            "roles": roles + ["default"] * (name in policy.default),
            "last_failures": list(reversed(self._failures.get(name, {}).values())),
        }


def _named(name: str, totals: Totals) -> Json:
    return {"name": name} | msgspec.structs.asdict(totals)


def _describe_request(row: LoggedRequest) -> Json:
    fields: Json = msgspec.to_builtins(row)
    return fields | {"class": class_name(row), "failover": is_failover(row)}


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
