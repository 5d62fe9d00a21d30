"""The live page at /ui, and what it polls."""

import base64
import hashlib
from pathlib import Path
from string import Template

import msgspec
from aiohttp import web

from .... import __version__
from ....router.policy.target import Target
from ....router.wire import Json
from ....router.wire.logs import LoggedRequest
from ...core.service import Service
from ...proxy.account import Traffic
from ...proxy.replies import json_response
from ...system.logs import timestamp
from ...targets.pool import Pool

FOLDER = Path(__file__).with_name("page")
TEXT_SHOWN = 160
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class LivePage:
    def __init__(self, service: Service, pool: Pool, traffic: Traffic) -> None:
        self._service, self._pool, self._traffic = service, pool, traffic
        self._since, self._default_cost = timestamp(), 0.0
        traffic.listeners.append(self._count)
        frame, style, script = (
            (FOLDER / f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
        )
        self._html = Template(frame).substitute(style=style, script=script)
        self._allowed = (
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "connect-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
        )

    async def page(self, _: web.Request) -> web.Response:
        headers = PRIVATE | {"Content-Security-Policy": self._allowed}
        return web.Response(text=self._html, content_type="text/html", headers=headers)

    async def data(self, _: web.Request) -> web.Response:
        service, policy = self._service, self._service.policy
        states = {status.name: status.as_dict() for status in self._pool.status()}
        response = json_response(
            {
                "version": __version__,
                "since": self._since,
                "model": service.model.name,
                "ready": service.ready,
                "default_cost": self._default_cost,
                "targets": [
                    self._described(name, policy.targets.get(name, Target())) | states.get(name, {})
                    for name in service.candidates(policy)
                ],
                "traffic": [
                    {"class": label, "target": target} | msgspec.structs.asdict(totals)
                    for (label, target), totals in self._traffic.totals.items()
                ],
                "recent": [_shortened(row) for row in reversed(self._traffic.recent)],
            }
        )
        response.headers.update(PRIVATE)
        return response

    def _described(self, name: str, target: Target) -> Json:
        policy = self._service.policy
        roles = [label for label, row in policy.rows.items() if name in row.targets]
        return {
            "name": name,
            "model": target.model,
            "aliases": target.aliases,
            "apis": target.apis,
            "context": target.context,
            "roles": roles + ["default"] * (name in policy.default),
        }

    def _count(self, row: LoggedRequest) -> None:
        self._default_cost += row.default_cost or 0.0


def _shortened(row: LoggedRequest) -> LoggedRequest:
    return msgspec.structs.replace(row, text=row.text[:TEXT_SHOWN]) if row.text else row


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
