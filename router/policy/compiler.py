"""Compiles a policy file: checks that its parts agree, and warns of likely mistakes."""

import difflib
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import msgspec

from ..conversation.wrappers import TAG_NAME, Wrappers
from ..privacy.patterns import PatternError, compile_pattern
from ..privacy.scanner import Scanner
from ..questions import read_question
from ..text import decode_file
from ..wire import LONG_DOC, Json, Question, RequestError
from ..wire.stored import Terms
from .compiled import ClientKey, Policy, Row
from .cost_model import SCORED, CostModel, relative
from .rules import Rule
from .schema import (
    Conditions,
    KeyFile,
    PolicyFile,
    RowFile,
    RuleFile,
    TargetFile,
    WrappersFile,
)
from .syntax import PolicyError, convert, known_keys, parse, suggest, wrong
from .target import Target, is_hosted, without_secrets

VERSION = 1
DEFAULT_TARGETS = ("gpu", "hrx")
HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f]*:[0-9a-f:.]+(?:%\w+)?")
LIKE_A_REGEX = re.compile(r"\\[bdsw.]|\(\?|\.[*+]|\[\^?\w-\w|\{\d+,?\d*\}|\w\|\w|^\^\w|\w\$$")
MOST_EXAMPLES = 2000
MAX_DIFFICULTY = {"short": 0.5}
NEED_A_COMMAND = ("env", "group", "start_s", "stop_s", "unload_after_s")


def compile_policy(
    data: bytes | str,
    classes: Sequence[str] | Question,
    warnings: list[str] | None = None,
    terms: Terms | None = None,
    *,
    describable: bool = False,
) -> Policy:
    """`classes` are a classifier's, or the question that a typed-question model gets by default.

    If `describable`, the policy's question may replace a classifier's classes.
    """
    warnings = [] if warnings is None else warnings
    file, unicode = _read(data, warnings)
    compiler = _Compiler(warnings, unicode, describable)
    if terms:
        return compiler.policy_for_outcomes(file, terms)
    if file.cost_weight is not None:
        warnings.append("cost_weight does nothing, since the model was not trained on outcomes")
    return compiler.policy(file, classes)


def declared_targets(data: bytes) -> dict[str, Target]:
    """The part of a policy that can be read without knowing its model."""
    file, unicode = _read(data, [])
    return _Compiler([], unicode).targets(file)


def _read(data: bytes | str, warnings: list[str]) -> tuple[PolicyFile, bool]:
    text, unicode = (data, True) if isinstance(data, str) else decode_file(data)
    fields = parse(text, warnings)
    version = fields.get("version") if isinstance(fields, dict) else None
    if type(version) is int and version > VERSION:
        raise PolicyError(f"version: {version} is newer than this Turnout reads; upgrade it")
    return convert(fields, PolicyFile, "", warnings), unicode


def check_url(url: str, at: str) -> str:
    try:
        parts = urlsplit(url)
        host_is_good = HOST.fullmatch(parts.hostname or "") and parts.port != 0
    except ValueError:
        host_is_good = False
    if not (host_is_good and url.isprintable() and re.fullmatch(r"https?://[^\s#]+", url)):
        shown = without_secrets(url)[:60]
        raise PolicyError(f"{at}: expected an address such as http://127.0.0.1:8081, not {shown!r}")
    return url.rstrip("/")


def _tuple(value: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if not value else (value,) if isinstance(value, str) else tuple(value)


def _names(value: str | Sequence[str], at: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in ([value] if isinstance(value, str) else value))
    if not all(name and name.isprintable() for name in names):
        raise wrong(at, "a name of printable characters", value)
    return names


def _whole(count: float | None) -> int | None:
    return None if count is None else int(count)


def _possible_labels(file: PolicyFile, classes: Sequence[str]) -> list[str]:
    ruled = [rule.get("class") for rule in file.rules if isinstance(rule, dict)]
    return [*classes, LONG_DOC, *(label for label in ruled if isinstance(label, str))]


def _scanner(rules: Sequence[Rule]) -> Scanner:
    scanner = Scanner(marker for rule in rules for markers in rule.markers for marker in markers)
    if scanner.markers:  # Compile now, so that a policy which cannot work is never put in force.
        try:
            scanner.scan_text("")
        except PatternError as error:
            raise PolicyError(f"rules: {error}") from None
    return scanner


class _Compiler:
    def __init__(self, warnings: list[str], unicode: bool, describable: bool = False) -> None:
        self._warnings, self._unicode, self._describable = warnings, unicode, describable

    def policy(self, file: PolicyFile, given: Sequence[str] | Question) -> Policy:
        question, classes = self._question(file.question, given)
        threshold = self._threshold(file.min_confidence, "min_confidence")
        rows = {
            label: self._row(label, row, threshold)
            for label, row in self._known_classes(file, classes).items()
        }
        question = self._with_examples(question, rows)
        labels = list(dict.fromkeys([*classes, LONG_DOC, *rows]))
        rules = [self._rule(rule, f"rules[{i}]", labels, rows) for i, rule in enumerate(file.rules)]
        declared = self.targets(file)
        default = _names(file.default, "default") if file.default else DEFAULT_TARGETS
        used = [
            *(default if file.default or not declared else ()),
            *(name for row in rows.values() for name in (*row.targets, *row.escalate_to)),
        ]
        self._warn_of_misspelt(used, declared)
        # Devices are tried in the order of their use, as in 1bit, and servers as they are listed.
        first = [name for name in used if name in default or not declared.get(name, Target()).url]
        targets = {name: declared.get(name, Target()) for name in (*first, *declared)}
        keys = {_names(n, "keys")[0]: self._key(key, f"keys.{n}") for n, key in file.keys.items()}
        self._warn_of_uncounted(keys, targets)
        return Policy(
            classes=classes,
            question=question,
            rows=rows,
            default=default,
            targets=targets,
            rules=tuple(sorted(rules, key=lambda rule: not rule.private)),
            scanner=_scanner(rules),
            gate_chars=_whole(file.gate_chars),
            wrappers=self._wrappers(file.wrappers),
            checks_fit=any(t.context or not t.images or not t.tools for t in declared.values()),
            strict=any(row.only for row in rows.values()),
            reads_long=file.long_requests == "read",
            reads_latest=file.reads == "latest",
            names=self._aliases(targets),
            min_likeness=file.min_likeness,
            secrets=file.secrets,
            keys=keys,
        )

    def policy_for_outcomes(self, file: PolicyFile, terms: Terms) -> Policy:
        """What training chose fills the gaps. With no row for it to lead to, the gate is off."""
        targets = file.targets or {name: {} for name in terms.prices}
        file = msgspec.structs.replace(
            file,
            classes=self._rows_for_outcomes(file),
            targets=targets,
            default=file.default or (terms.default if terms.default in targets else ""),
            gate_chars=file.gate_chars if LONG_DOC in file.classes else None,
        )
        policy = self.policy(file, [SCORED])
        invited = (*policy.default, *(policy.rows[SCORED].targets if SCORED in policy.rows else ()))
        prices, barred = dict(terms.prices), []
        for name in terms.prices:
            if (target := policy.targets.get(name)) is None:
                self._warnings.append(f'the model scores "{name}", which is not in targets')
                continue
            if target.price:
                prices[name] = target.price.blended
            if not target.last_resort and name not in invited:
                barred.append(name)
                self._warnings.append(
                    f"no score will choose {name}, since its last_resort is false; to allow it, "
                    f'list it in a row for the class "{SCORED}"'
                )
        weight = terms.cost_weight if file.cost_weight is None else file.cost_weight
        return replace(policy, cost_model=CostModel(relative(prices), weight, barred))

    def targets(self, file: PolicyFile) -> dict[str, Target]:
        return {
            _names(name, "targets")[0]: self._target(target, f"targets.{name}")
            for name, target in file.targets.items()
        }

    def _rows_for_outcomes(self, file: PolicyFile) -> Json:
        """A policy by class can be kept. An `only` row is a promise, so it is never passed over."""
        labels, rows = _possible_labels(file, [SCORED]), {}
        for label, row in file.classes.items():
            if label in labels or not isinstance(row, dict) or row.get("only"):
                rows[label] = row
            else:
                self._warnings.append(f"classes.{label} is ignored: this model routes by scores")
        return rows

    def _known_classes(self, file: PolicyFile, classes: Sequence[str]) -> Json:
        """The rows, once each is seen to be for a class that the model or a rule can give."""
        labels = _possible_labels(file, classes)
        for label in file.classes:
            if label not in labels:
                hint = suggest(label, dict.fromkeys(labels))
                if self._describable and file.question is None:
                    hint += ' (a "question" describes classes of your own)'
                raise PolicyError(f'classes: unknown class "{label}"; {hint}')
        return file.classes

    def _warn_of_misspelt(self, used: Sequence[str], declared: Collection[str]) -> None:
        unused = [name for name in declared if name not in used]
        for name in dict.fromkeys(used):
            if name not in declared and (near := difflib.get_close_matches(name, unused, 1)):
                self._warnings.append(f'"{name}" is not in targets; did you mean "{near[0]}"?')

    def _warn_of_uncounted(
        self, keys: Mapping[str, ClientKey], targets: Mapping[str, Target]
    ) -> None:
        if any(key.budget for key in keys.values()):
            self._warnings += [
                f'targets.{name} is hosted and has no "price", so keys\' budgets do not count it'
                for name, target in targets.items()
                if target.hosted and not target.price
            ]

    def _threshold(self, value: float, at: str) -> float:
        if value > 1:
            self._warnings.append(f"{at}: no confidence is above 1, so {value:g} is never reached")
        return max(value, 0.0)

    def _question(
        self, fields: Json | None, given: Sequence[str] | Question
    ) -> tuple[Question | None, tuple[str, ...]]:
        question = given if isinstance(given, Question) else None
        if fields is not None:
            known_keys(fields, "question", ("type", "instructions", "criteria"), self._warnings)
            try:
                question = read_question("cls", fields | {"type": "choice"}, "question")
            except RequestError as error:
                raise PolicyError(str(error)) from None
            if not all(isinstance(label, str) and label for label in question.labels):
                raise wrong("question.criteria", "the names of classes", question.labels)
        if isinstance(given, Question):
            return question, tuple((question or given).labels)
        if question is None or set(question.labels) == set(given):
            return None, tuple(given)
        if not self._describable:
            raise PolicyError(
                f"question: this model's classes are fixed ({', '.join(given)}); "
                "use the default model, Laya or GLiNER, or train one with `turnout train`"
            )
        return question, tuple(question.labels)

    def _with_examples(self, question: Question | None, rows: Mapping[str, Row]) -> Question | None:
        described = question.labels if question and self._describable else []
        examples = {label: list(row.examples) for label, row in rows.items() if row.examples}
        for label in [label for label in examples if label not in described]:
            del examples[label]
            self._warnings.append(
                f'classes.{label}: "examples" are ignored; the default model reads them '
                'for the classes that a "question" describes'
            )
        if (count := sum(map(len, examples.values()))) > MOST_EXAMPLES:
            raise PolicyError(
                f"classes: {count:,} examples are over the limit of {MOST_EXAMPLES:,}; "
                "`turnout train` makes better use of so many"
            )
        return question and msgspec.structs.replace(question, examples=examples)

    def _key(self, fields: Any, at: str) -> ClientKey:
        if not isinstance(fields, dict):  # the value is not shown, since it may be the key itself
            raise PolicyError(f'{at}: expected an object such as {{"env": "CI_KEY"}}')
        key = convert(fields, KeyFile, at, self._warnings)
        return ClientKey(key.env, key.budget)

    def _row(self, label: str, fields: Any, threshold: float) -> Row:
        at = f"classes.{label}"
        if not isinstance(fields, dict):
            raise wrong(at, 'an object such as {"device": "gpu"}', fields)
        row = convert(fields, RowFile, at, self._warnings)
        if row.min_confidence is not None:
            threshold = self._threshold(row.min_confidence, f"{at}.min_confidence")
        targets = _names(row.device, f"{at}.device")
        escalate_to = _names(row.escalate_to or (), f"{at}.escalate_to")
        if row.only and (barred := [name for name in escalate_to if name not in targets]):
            self._warnings.append(
                f'{at}: it will never escalate to {barred[0]}, since "only" keeps it on "device"'
            )
        limit = MAX_DIFFICULTY.get(label, 1.0) if row.max_difficulty is None else row.max_difficulty
        return Row(targets, threshold, row.only, _tuple(row.examples), limit, escalate_to)

    def _rule(self, fields: Any, at: str, labels: Sequence[str], rows: Mapping[str, Row]) -> Rule:
        rule = convert(fields, RuleFile, at, self._warnings)
        when = convert(rule.when, Conditions, f"{at}.when", self._warnings)
        if when == Conditions():  # it would take every request
            hint = suggest(next(iter(rule.when), ""), Conditions.__struct_fields__)
            raise PolicyError(f"{at}.when: there is no condition; {hint}")
        if not self._unicode and not msgspec.json.encode(when).isascii():
            raise PolicyError(
                f"{at}.when: it has letters beyond ASCII, but the file is not Unicode, so they "
                "cannot be read with certainty and the rule might never hold. Save it as UTF-8"
            )
        if rule.label not in labels:
            raise PolicyError(
                f'{at}.class: unknown class "{rule.label}"; {suggest(rule.label, labels)} '
                '(a class of your own needs a row under "classes")'
            )
        private = rule.label in rows and rows[rule.label].only
        self._check_text_conditions(when, f"{at}.when", private)
        if rule.unreadable == "allow" and not private:
            self._warnings.append(f'{at}: "unreadable" does nothing, since the row has no "only"')
        return Rule(
            rule.label,
            prefix=_tuple(when.prefix),
            contains=_tuple(when.contains),
            matches=_tuple(when.matches),
            model=_tuple(when.model),
            allows_unreadable=rule.unreadable == "allow",
            has_field=_tuple(when.has_field),
            max_tokens_at_most=_whole(when.max_tokens_at_most),
            private=private,
        )

    def _check_text_conditions(self, when: Conditions, at: str, private: bool) -> None:
        for pattern in _tuple(when.matches):
            try:
                if compile_pattern(pattern).fullmatch(""):
                    self._warnings.append(f"{at}.matches: even an empty text matches {pattern!r}")
            except PatternError as error:
                raise PolicyError(
                    f"{at}.matches: {error}. The syntax is RE2's, which has no look-around "
                    "and no back-references"
                ) from None
        for text in filter(LIKE_A_REGEX.search, _tuple(when.contains)):
            self._warnings.append(
                f"{at}.contains: {text!r} looks like a regular expression, but is taken as plain "
                'text; did you mean "matches"?'
            )
        if when.prefix and private:
            self._warnings.append(
                f'{at}.prefix reads only the start of the opening; use "contains" or "matches" '
                "to keep marked text private wherever it stands"
            )

    def _target(self, fields: Any, at: str) -> Target:
        file = convert(fields, TargetFile, at, self._warnings)
        urls = [check_url(url, f"{at}.url") for url in dict.fromkeys(_tuple(file.url))]
        try:
            command = shlex.split(file.command) if isinstance(file.command, str) else file.command
        except ValueError as error:
            raise PolicyError(f"{at}.command: {error}") from None
        env = {name: str(value) for name, value in file.env.items()}
        if "\0" in "".join([*(command or ()), *env, *env.values()]) or "=" in "".join(env):
            raise PolicyError(f'{at}: a command or variable holds NUL, or a name holds "="')
        for key in () if command else NEED_A_COMMAND:
            if key in fields:
                self._warnings.append(f'{at}: "{key}" does nothing without a "command"')
        if file.budget and not file.price:
            raise PolicyError(f'{at}: "budget" needs a "price", or nothing would count against it')
        values: Json = msgspec.structs.asdict(file) | {
            "context": _whole(file.context),
            "url": urls[0] if urls else None,
            "replicas": tuple(urls[1:]),
            "apis": None if file.apis is None else _tuple(file.apis),
            "lists_apis": file.apis is not None,
            "hosted": any(map(is_hosted, urls)) if file.hosted is None else file.hosted,
            "forward_headers": tuple(name.lower() for name in _tuple(file.forward_headers)),
            "drop_fields": _tuple(file.drop_fields),
            "max_concurrent": _whole(file.max_concurrent),
            "max_output": _whole(file.max_output),
            "aliases": _names(file.aliases, f"{at}.aliases"),
            "command": _tuple(command),
            "env": env,
            "health": file.health and "/" + file.health.lstrip("/"),
        }
        return Target(**{key: value for key, value in values.items() if value is not None})

    def _aliases(self, targets: Mapping[str, Target]) -> dict[str, str]:
        names = {name: name for name in targets}
        for name, target in targets.items():
            for alias in target.aliases:
                if (owner := names.setdefault(alias, name)) != name:
                    raise PolicyError(f'targets.{name}.aliases: "{alias}" already names {owner}')
        return names

    def _wrappers(self, fields: Json) -> Wrappers:
        file, tags = convert(fields, WrappersFile, "wrappers", self._warnings), {}
        for key, names in msgspec.structs.asdict(file).items():
            tags[key] = [name.strip("</> ") for name in _tuple(names)]
            if not all(map(TAG_NAME.fullmatch, tags[key])):
                raise wrong(f"wrappers.{key}", "the names of tags", names)
        return Wrappers(**tags)
