"""Validates against a client's JSON Schema, which may be wrong, recursive or slow.

Patterns run in RE2, a `$ref` is never fetched, and the work is bounded. A schema that cannot be
checked within those limits is taken to hold, so a reply is never blamed for it.
"""

import json
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import re2
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from ..wire import Json

MOST_STEPS = 20_000
MOST_WORK = 1 << 27
"""Steps times the size of the value, since one step may read all of it."""
UNBOUNDED = frozenset({"patternProperties", "unevaluatedItems", "unevaluatedProperties"})
"""Keywords for which jsonschema backtracks, or follows references, outside the count of steps."""

_steps_left: ContextVar[int] = ContextVar("steps_left")
_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.log_errors = False
_RE2_OPTIONS.max_mem = 1 << 20


class _Undecided(Exception):
    pass


def broken_keywords(schema: Json, value: Any, size: int) -> set[str]:
    """The keywords that the value breaks. `size` is the length of its JSON."""
    _steps_left.set(min(MOST_STEPS, MOST_WORK // (size + 1)))
    broken = set()
    try:
        # `$schema` would make jsonschema change to its own validator, which has no bounds.
        schema = json.loads(json.dumps(schema), object_hook=_without_dialect)
        for error in _Validator(schema, registry=Registry()).iter_errors(value):
            broken.add(str(error.validator))
    except Exception:  # jsonschema may raise anything for a schema that is itself invalid
        pass
    return broken


def _without_dialect(fields: Json) -> Json:
    if isinstance(fields.get("$schema"), str):
        del fields["$schema"]
    if fields.get("nullable") is True and isinstance(kind := fields.get("type"), str):  # OpenAPI
        fields["type"] = [kind, "null"]
    return fields


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Json) -> list[ValidationError]:
    if isinstance(value, str) and not re2.search(pattern, value, _RE2_OPTIONS):
        return [ValidationError("does not match")]
    return []


def _unique(_validator: Any, wanted: bool, value: Any, _schema: Json) -> list[ValidationError]:
    """jsonschema's own compares every pair of objects."""
    items = value if wanted and isinstance(value, list) else []
    distinct = {json.dumps(item, sort_keys=True) for item in items}
    return [ValidationError("has a duplicate")] if len(distinct) < len(items) else []


def _counted(check: Callable[..., Any]) -> Callable[..., Any]:
    def counted(validator: Any, argument: Any, value: Any, schema: Json) -> Any:
        lengths = sum(len(each) for each in (argument, value) if isinstance(each, list | dict))
        _steps_left.set(left := _steps_left.get() - 1 - lengths // 8)
        if left < 0 or not UNBOUNDED.isdisjoint(schema):
            raise _Undecided
        return check(validator, argument, value, schema)

    return counted


_KEYWORDS = {**Draft202012Validator.VALIDATORS, "pattern": _pattern, "uniqueItems": _unique}
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator, {keyword: _counted(check) for keyword, check in _KEYWORDS.items()}
)
