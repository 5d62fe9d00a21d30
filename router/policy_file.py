"""Compiles a policy file, with errors and warnings that say where and what was meant."""

import codecs
import difflib
import json
import math
import re
import shlex
from collections.abc import Collection, Sequence
from typing import Any

from .policy import LONG_DOC, Policy, Row, Rule, Target
from .questions import read_question
from .wire import Json, Question, RequestError, well_formed
from .wrappers import TAG_NAME, Wrappers

VERSION = 1
DEFAULT_TARGETS = ("gpu", "hrx")
GATE_CHARS = 1024

KEYS = (
    *("version", "min_confidence", "default", "gate_chars"),
    *("classes", "rules", "targets", "wrappers", "question"),
)
CONDITIONS = ("prefix", "contains", "model", "has_field", "max_tokens_at_most")
TARGET_KEYS = ("context", "images", "tools", "url", "model", "api_key_env", "command", "health")
REMARK = re.compile(r"why|notes?|comment|description|source|[_$#/].*")


class PolicyError(ValueError):
    """A policy that cannot be used."""


def decode_text(data: bytes) -> str:
    """A text file as editors and spreadsheets save it: UTF-8, 16 or 32, or else Windows-1252."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")


def compile_policy(
    data: bytes, classes: Sequence[str] | Question, warnings: list[str] | None = None
) -> Policy:
    """`classes` are a classifier's, or the question that a typed-question model gets by default."""
    compiler = _Compiler([] if warnings is None else warnings)
    text = decode_text(data)
    if not text.strip():
        raise PolicyError('the file is empty; the least policy is {"classes": {}}')
    try:
        fields = json.loads(text, object_pairs_hook=compiler.unique)
        fields = json.loads(well_formed(json.dumps(fields, ensure_ascii=False)))
    except (ValueError, RecursionError) as error:
        raise PolicyError(f"not valid JSON: {error}") from None
    return compiler.policy(fields, classes)


def suggest(word: str, known: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word.strip().lower(), known, n=1, cutoff=0.5)
    return f'did you mean "{nearest[0]}"?' if nearest else f"expected one of {', '.join(known)}"


def _wrong(at: str, expected: str, value: Any) -> PolicyError:
    found = "nothing" if value is None else json.dumps(value, ensure_ascii=False)[:60]
    return PolicyError(f"{at}: expected {expected}, found {found}")


def _strings(value: Any, at: str, what: str) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    if not values or not all(isinstance(v, str) and v for v in values):
        raise _wrong(at, f"{what} or a list of them", value)
    return tuple(values)


def _names(value: Any, at: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in _strings(value, at, "a target's name"))
    if not all(name and name.isprintable() for name in names):
        raise _wrong(at, "a name of printable characters", value)
    return names


def _string(value: Any, at: str) -> str | None:
    if value is not None and not (isinstance(value, str) and value):
        raise _wrong(at, "a string", value)
    return value


def _count(value: Any, at: str) -> int | None:
    if value is not None and not (type(value) in (int, float) and value > 0 and value % 1 == 0):
        raise _wrong(at, "a whole number above 0", value)
    return None if value is None else int(value)


def _flag(value: Any, at: str) -> bool:
    if not isinstance(value, bool):
        raise _wrong(at, "true or false", value)
    return value


class _Compiler:
    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings

    def unique(self, pairs: list[tuple[str, Any]]) -> Json:
        fields: Json = {}
        for key, value in pairs:
            if key in fields:
                self._warnings.append(f'"{key}" is given twice; the last one counts')
            fields[key] = value
        return fields

    def policy(self, fields: Any, given: Sequence[str] | Question) -> Policy:
        top = self._object(fields, "the policy", KEYS)
        version = top.get("version", VERSION)
        if type(version) is int and version > VERSION:
            raise PolicyError(f"version: {version} is newer than this Turnout reads; upgrade it")
        question, classes = self._question(top.get("question"), given)
        labels = list(dict.fromkeys([*classes, LONG_DOC]))
        threshold = self._threshold(top.get("min_confidence", 0), "min_confidence")

        if "classes" not in top:
            near = difflib.get_close_matches("classes", top, n=1)
            raise PolicyError('"classes" is required' + "".join(f'; found "{k}"' for k in near))
        rows = {
            self._label(label, "classes", labels): self._row(row, f"classes.{label}", threshold)
            for label, row in self._object(top["classes"], "classes").items()
        }
        declared = {
            _names(name, "targets")[0]: self._target(target, f"targets.{name}")
            for name, target in self._object(top.get("targets", {}), "targets").items()
        }
        default = _names(top["default"], "default") if "default" in top else DEFAULT_TARGETS
        named = [
            *(default if "default" in top or not declared else ()),
            *(name for row in rows.values() for name in row.targets),
            *declared,
        ]
        for name in dict.fromkeys(named):
            near = difflib.get_close_matches(
                name, declared.keys() - set(named[: -len(declared)]), 1
            )
            if name not in declared and near:
                self._warnings.append(f'"{name}" is not in targets; did you mean "{near[0]}"?')

        rules = top.get("rules", [])
        if not isinstance(rules, list):
            raise _wrong("rules", "a list", rules)
        return Policy(
            classes=classes,
            question=question,
            rows=rows,
            default=default,
            targets={name: declared.get(name, Target()) for name in named},
            rules=tuple(self._rule(rule, f"rules[{i}]", labels) for i, rule in enumerate(rules)),
            gate_chars=_count(top.get("gate_chars", GATE_CHARS), "gate_chars"),
            wrappers=self._wrappers(top.get("wrappers", {})),
            checks_fit=any(t.context or not t.images or not t.tools for t in declared.values()),
            strict=any(row.only for row in rows.values()),
        )

    def _object(self, value: Any, at: str, keys: Collection[str] = ()) -> Json:
        if not isinstance(value, dict):
            raise _wrong(at, "an object", value)
        for key in value if keys else ():
            if key not in keys and not REMARK.fullmatch(key):
                self._warnings.append(f'{at}: unknown key "{key}" is ignored; {suggest(key, keys)}')
        return value

    def _label(self, label: Any, at: str, labels: Sequence[str]) -> str:
        if not isinstance(label, str):
            raise _wrong(at, "a class", label)
        if label not in labels:
            raise PolicyError(f'{at}: unknown class "{label}"; {suggest(label, labels)}')
        return label

    def _threshold(self, value: Any, at: str) -> float:
        if type(value) not in (int, float) or not -math.inf < value < 1e300:
            raise _wrong(at, "a number from 0 to 1", value)
        if value > 1:
            self._warnings.append(f"{at}: no confidence is above 1, so {value} is never reached")
        return float(max(value, 0))

    def _question(
        self, fields: Any, given: Sequence[str] | Question
    ) -> tuple[Question | None, tuple[str, ...]]:
        question = given if isinstance(given, Question) else None
        if fields is not None:
            fields = self._object(fields, "question", ("type", "instructions", "criteria"))
            try:
                question = read_question("cls", fields | {"type": "choice"}, "question")
            except RequestError as error:
                raise PolicyError(str(error)) from None
            _strings(question.labels, "question.criteria", "a class's name")
        if isinstance(given, Question):
            return question, tuple((question or given).labels)
        if question and set(question.labels) != set(given):
            raise PolicyError(
                f"question: this model's classes are fixed ({', '.join(given)}); "
                "use a Laya or GLiNER model, or train one with `turnout train`"
            )
        return None, tuple(given)

    def _row(self, fields: Any, at: str, threshold: float) -> Row:
        if not isinstance(fields, dict):
            raise _wrong(at, 'an object such as {"device": "gpu"}', fields)
        row = self._object(fields, at, ("device", "min_confidence", "only"))
        if "device" not in row:
            near = difflib.get_close_matches("device", row, n=1)
            raise PolicyError(
                f'{at}: "device" is required' + "".join(f'; found "{k}"' for k in near)
            )
        return Row(
            _names(row["device"], f"{at}.device"),
            self._threshold(row["min_confidence"], f"{at}.min_confidence")
            if "min_confidence" in row
            else threshold,
            _flag(row.get("only", False), f"{at}.only"),
        )

    def _rule(self, fields: Any, at: str, labels: Sequence[str]) -> Rule:
        rule = self._object(fields, at, ("when", "class"))
        when = self._object(rule.get("when"), f"{at}.when", CONDITIONS)
        texts = {
            key: _strings(when[key], f"{at}.when.{key}", "a string")
            for key in CONDITIONS[:-1]
            if key in when
        }
        limit = _count(when.get("max_tokens_at_most"), f"{at}.when.max_tokens_at_most")
        if not texts and limit is None:  # it would take every request
            hint = suggest(next(iter(when), ""), CONDITIONS)
            raise PolicyError(f"{at}.when: there is no condition; {hint}")
        label = self._label(rule.get("class"), f"{at}.class", labels)
        return Rule(label, max_tokens_at_most=limit, **texts)

    def _target(self, fields: Any, at: str) -> Target:
        target = self._object(fields, at, TARGET_KEYS)
        url = _string(target.get("url"), f"{at}.url")
        if url and not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url):
            raise _wrong(f"{at}.url", "an address such as http://127.0.0.1:8081", url)
        command = target.get("command")
        try:
            command = shlex.split(command) if isinstance(command, str) else command
        except ValueError as error:
            raise PolicyError(f"{at}.command: {error}") from None
        return Target(
            context=_count(target.get("context"), f"{at}.context"),
            images=_flag(target.get("images", True), f"{at}.images"),
            tools=_flag(target.get("tools", True), f"{at}.tools"),
            url=url and url.rstrip("/").removesuffix("/v1"),
            model=_string(target.get("model"), f"{at}.model"),
            api_key_env=_string(target.get("api_key_env"), f"{at}.api_key_env"),
            command=() if command is None else _strings(command, f"{at}.command", "a string"),
            health="/" + (_string(target.get("health"), f"{at}.health") or "health").lstrip("/"),
        )

    def _wrappers(self, fields: Any) -> Wrappers:
        wrappers, tags = self._object(fields, "wrappers", ("drop", "unwrap")), {}
        for key in ("drop", "unwrap"):
            names = _strings(wrappers[key], f"wrappers.{key}", "a tag") if wrappers.get(key) else ()
            tags[key] = [name.strip("</> ") for name in names]
            if not all(map(TAG_NAME.fullmatch, tags[key])):
                raise _wrong(f"wrappers.{key}", "the names of tags", wrappers[key])
        return Wrappers(**tags)
