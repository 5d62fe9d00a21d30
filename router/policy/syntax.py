"""From a policy file's text to checked structs, with errors that say where and what was meant."""

import difflib
import json
import re
from collections.abc import Collection
from functools import cache
from typing import Any, TypeVar, get_args

import msgspec

from ..wire import Json, well_formed

S = TypeVar("S", bound=msgspec.Struct)

REMARK = re.compile(r"why|notes?|comment|description|source|[_$#/].*")
YAML = re.compile(r"(?:\s*#.*\n)*\s*(?:---|%YAML|- |[\"']?[\w-]+[\"']?:(?:\s|$))")
SECRET_KEYS = ("url", "env")

# If one of these keys were ignored, text could leak or money be spent, so a near miss is an error.
GUARDS = frozenset(
    {"rules", "contains", "matches", "only", "secrets", "hosted"}
    | {"keys", "budget", "price", "last_resort", "max_output"}
)
# Where each guard belongs, for those that are easy to put in the wrong object.
HOMES = {
    "only": 'a row under "classes"',
    "secrets": "the top level",
    "hosted": "a target",
    "budget": 'a target, or a key under "keys"',
    "contains": 'a rule\'s "when"',
    "matches": 'a rule\'s "when"',
}

# Where the parser stopped, as patterns for what lies before and after, and the likely cause.
SLIPS = (
    (r"", r"//|/\*|#", 'JSON has no comments; put remarks under a "why" or "comment" key'),
    (r"", r"```", "remove the code fence that was copied with it"),
    (r",\s*", r"[}\]]", "JSON allows no comma after the last item"),
    (r"", r",\s*(?:[}\]]|\Z)", "JSON allows no comma after the last item"),
    (r"", r"['‘’“”„]", 'JSON takes only straight double quotes, "like these"'),
    (r"", r"(?:True|False|None)\b", "JSON spells these true, false and null"),
    (r"[{,]\s*", r"[\w-]+\s*:", "JSON needs double quotes around a key"),
    (r'[]}"\w]\s*', r'["{]', "a comma may be missing before this"),
)


class PolicyError(ValueError):
    """A policy that cannot be used."""


def suggest(word: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word.strip().lower(), known, n=1, cutoff=0.5)
    return f'did you mean "{nearest[0]}"?' if nearest else f"expected one of {', '.join(known)}"


def wrong(at: str, expected: str, value: Any) -> PolicyError:
    found = "nothing" if value is None else json.dumps(value, ensure_ascii=False)[:60]
    if at.rpartition(".")[2] in SECRET_KEYS or "://" in found:
        return PolicyError(f"{at}: expected {expected}")
    return PolicyError(f"{at}: expected {expected}, found {found}")


def parse(text: str, warnings: list[str]) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> Json:
        fields: Json = {}
        for key, value in pairs:
            if key in fields:
                lost = [key, *fields[key]] if isinstance(fields[key], dict) else [key]
                if guard := next((name for name in lost if name in GUARDS), None):
                    raise PolicyError(f'"{key}" is given twice, so a "{guard}" would be ignored')
                warnings.append(f'"{key}" is given twice; the last one counts')
            fields[key] = value
        return fields

    if not text.strip():
        raise PolicyError('the file is empty; the least policy is {"classes": {}}')
    try:
        fields = json.loads(text, object_pairs_hook=unique)
        return json.loads(well_formed(json.dumps(fields, ensure_ascii=False)))
    except json.JSONDecodeError as error:
        place = f"line {error.lineno} column {error.colno}"
        raise PolicyError(f"not valid JSON at {place}: {_cause(error)}") from None
    except PolicyError:
        raise
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"not valid JSON: {error}") from None


def _cause(error: json.JSONDecodeError) -> str:
    if YAML.match(error.doc[:2000]):
        return "this looks like YAML, and a policy is JSON"
    before, after = error.doc[: error.pos][-200:], error.doc[error.pos :][:200]
    for ending, start, cause in SLIPS:
        if re.search(rf"(?:{ending})\Z", before) and re.match(start, after):
            return cause
    return error.msg


def known_keys(value: Any, at: str, keys: Collection[str], warnings: list[str]) -> Json:
    """Checks an object's keys. An unknown one is a warning, unless it resembles a guard."""
    if not isinstance(value, dict):
        raise wrong(at, "an object", value)
    for key in value:
        if key in keys or REMARK.fullmatch(key):
            continue
        if key in HOMES:
            raise PolicyError(f'{at}: "{key}" would do nothing here; it belongs in {HOMES[key]}')
        if guard := _guard_like(key, keys):
            raise PolicyError(
                f'{at}: unknown key "{key}"; did you mean "{guard}"? Ignoring it could leak text '
                'or spend money. If it is a remark, start it with "_"'
            )
        warnings.append(f'{at}: unknown key "{key}" is ignored; {suggest(key, keys)}')
    return value


def _guard_like(key: str, keys: Collection[str]) -> str | None:
    """The guard that a key misspells (`onyl`) or has as one of its words (`localOnly`)."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", key[:100])]
    nearest = difflib.get_close_matches("_".join(words), keys, n=1, cutoff=0.75)
    return next((name for name in nearest or words if name in GUARDS and name in keys), None)


@cache
def _fields(shape: type[msgspec.Struct]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(shape)}


def convert(value: Any, shape: type[S], at: str, warnings: list[str]) -> S:
    """Field by field, so that an error can name the key and what its type expects."""
    fields = _fields(shape)
    given = known_keys(value, at or "the policy", fields, warnings)
    values = {}
    for key, field in fields.items():
        if key in given:
            try:
                values[field.name] = msgspec.convert(given[key], field.type)
            except (msgspec.ValidationError, OverflowError):
                expected = get_args(field.type)[-1]
                raise wrong(f"{at}.{key}".lstrip("."), expected, given[key]) from None
        elif field.required:
            near = "".join(f'; found "{k}"' for k in difflib.get_close_matches(key, given, n=1))
            raise PolicyError(f'{at}: "{key}" is required{near}'.removeprefix(": "))
    return shape(**values)
