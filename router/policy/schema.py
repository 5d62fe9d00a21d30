"""The policy file's keys and types. Each type says, for error messages, what it expects."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from ..apis import APIS, ApiName
from ..wire import MIN_LIKENESS, Json
from ..wire.stored import Amount
from .target import Budget, Price

GATE_CHARS = 1024

_Text = Annotated[str, Meta(min_length=1)]
_Texts = _Text | Annotated[list[_Text], Meta(min_length=1)]
_Threshold = Annotated[float, Meta(gt=-1e300, lt=1e300)]

Object = Annotated[Json, "an object"]
Flag = Annotated[bool, "true or false"]
Text = Annotated[_Text | None, "a string"]
Texts = Annotated[_Texts, "a string or a list of them"]
Names = Annotated[_Texts, "a target's name or a list of them"]
Tags = Annotated[str | list[_Text] | None, "a tag or a list of them"]
Count = Annotated[Annotated[float, Meta(gt=0, multiple_of=1)] | None, "a whole number above 0"]
Seconds = Annotated[Annotated[float, Meta(gt=0, le=1e9)] | None, "a number of seconds above 0"]
_Share = Annotated[float, Meta(ge=0, le=1)]
Limits = Annotated[Budget | None, 'limits such as {"day": 20, "month": 300}']
Fields = Annotated[_Text | list[_Text], "a name or a list of them"]


class PolicyFile(Struct):
    classes: Object
    version: Annotated[Any, "a whole number"] = 1
    min_confidence: Annotated[_Threshold, "a number from 0 to 1"] = 0.0
    cost_weight: Annotated[Amount | None, "a number from 0 up"] = None
    min_likeness: Annotated[float, Meta(ge=0, le=1), "a number from 0 to 1"] = MIN_LIKENESS
    default: Names = ""
    gate_chars: Count = GATE_CHARS
    long_requests: Annotated[Literal["gate", "read"], '"gate" or "read"'] = "gate"
    reads: Annotated[Literal["opening", "latest"], '"opening" or "latest"'] = "opening"
    secrets: Annotated[Literal["mask", "local", "allow"], '"mask", "local" or "allow"'] = "mask"
    keys: Object = {}
    rules: Annotated[list[Any], "a list"] = []
    targets: Object = {}
    wrappers: Object = {}
    question: Annotated[Json | None, "an object"] = None


class RowFile(Struct):
    device: Names
    min_confidence: Annotated[_Threshold | None, "a number from 0 to 1"] = None
    only: Flag = False
    max_difficulty: Annotated[_Share | None, "a number from 0 to 1"] = None
    escalate_to: Names = ""
    examples: Annotated[_Text | list[_Text] | None, "a request's text or a list of them"] = None


class RuleFile(Struct):
    when: Object
    label: Annotated[str, "a class"] = field(name="class")
    unreadable: Annotated[Literal["match", "allow"], '"match" or "allow"'] = "match"


class KeyFile(Struct):
    env: Annotated[_Text, "the name of an environment variable"]
    budget: Limits = None


class Conditions(Struct):
    prefix: Texts = ""
    contains: Texts = ""
    matches: Texts = ""
    model: Texts = ""
    has_field: Texts = ""
    max_tokens_at_most: Count = None


class WrappersFile(Struct):
    drop: Tags = None
    unwrap: Tags = None


class TargetFile(Struct):
    context: Count = None
    reserves_output: Flag = True
    images: Flag = True
    tools: Flag = True
    url: Annotated[_Texts | None, "an address or a list of them"] = None
    model: Text = None
    api_key_env: Text = None
    apis: Annotated[ApiName | list[ApiName] | None, f"a list from {', '.join(APIS)}"] = None
    translate: Flag = True
    hosted: Annotated[bool | None, "true or false"] = None
    forward_headers: Fields = []
    drop_fields: Fields = []
    max_concurrent: Count = None
    max_output: Count = None
    budget: Limits = None
    aliases: Fields = []
    last_resort: Flag = True
    price: Annotated[Price | None, 'prices such as {"input": 2.5, "output": 10}'] = None
    first_byte_s: Seconds = None
    idle_s: Seconds = None
    command: Annotated[_Texts | None, "a string or a list of them"] = None
    env: Annotated[dict[_Text, str | int], 'variables such as {"NAME": "value"}'] = {}
    health: Text = None
    start_s: Seconds = None
    stop_s: Seconds = None
    group: Text = None
    unload_after_s: Seconds = None
