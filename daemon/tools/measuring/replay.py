"""A request made safe to send again: no server runs a tool for it, or stores anything of it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from ....router.apis import APIS, ApiName, conversation_endpoint, detect_api
from ....router.apis.api import as_object, at, objects
from ....router.apis.translation import CLIENTS, Translator, translations
from ....router.apis.translation.request import Part
from ....router.conversation.needs import read_needs
from ....router.policy.compiled import Policy
from ....router.policy.fit import why_unfit
from ....router.policy.target import Target
from ....router.privacy import private_classes, why_forbidden
from ....router.reading import read
from ....router.wire import Json, RequestError, as_text

KEPT_FIELDS = (
    *("messages", "input", "contents", "prompt", "suffix", "images"),
    *("system", "instructions", "systemInstruction", "system_instruction"),
    *("tools", "tool_choice", "toolConfig", "tool_config", "parallel_tool_calls"),
    *("response_format", "text", "format", "output_config", "options"),
    *("generationConfig", "generation_config", "temperature", "top_p", "top_k", "seed", "stop"),
    *("stop_sequences", "reasoning", "reasoning_effort", "thinking", "think"),
    "chat_template_kwargs",
)
"""Any other field might start a search or an MCP server, or be a column such as the answer."""
CLIENT_TOOL = re.compile(
    r"function|custom|namespace|local_shell|apply_patch|(?:bash|text_editor|computer|memory)_\d+"
)
"""The types of the tools that a client runs. The server would run any other."""
GEMINI_FUNCTIONS = ("functionDeclarations", "function_declarations")
LEAST_THINKING_BUDGET = 1024
BLOB = re.compile(r"[\w+/=-]{4096,}")


class Replay:
    """What is sent, and what the privacy check needs to know of it."""

    def __init__(
        self, policy: Policy, subject: str | Json, api: ApiName | None, classes: Iterable[str]
    ) -> None:
        """`classes` are those that it was labelled or routed as. Any of them may confine it."""
        self._policy = policy
        if isinstance(subject, str):
            api = "chat"
        self.api = api or detect_api(as_object(subject))
        self._reading = read(policy, subject, api=self.api, with_needs=True)
        self.classes = {*classes, *self._reading.private}
        self.findings = self._reading.facts.findings
        self.body = _cleaned(self.api, subject)
        self.endpoint = conversation_endpoint(self.api, self.body)
        self.needs = read_needs(APIS[self.api].conversation(self.body))

    def quoted_in(self, body: Json, texts: Iterable[str]) -> "Replay":
        """A chat that quotes this request and `texts`, and is as private as any of them."""
        policy, reading = self._policy, self._reading
        quoting = Replay(policy, body, "chat", self.classes)
        quoting.findings |= self.findings
        for text in (reading.opening.text or "", *texts):
            quoting.findings |= policy.scanner.scan_text(text)
            quoting.classes |= {*private_classes(policy, quoting.findings, text, reading.body)}
        return quoting

    def why_forbidden(self, name: str) -> str | None:
        return why_forbidden(self._policy, name, self.classes, self.findings.secrets)

    def why_withheld(self, name: str) -> str | None:
        """Why it may not go to a target, or does not fit it."""
        target = self._policy.targets[name]
        if reason := self.why_forbidden(name) or why_unfit(target, self.needs):
            return reason
        return None if any(self.apis(target)) else f"it cannot be asked in the {self.api} API"

    def apis(self, target: Target) -> Iterator[ApiName]:
        """The APIs in which a target may be asked, with the request's own first."""
        if self.api in target.apis:
            yield self.api
        for api in translations(self.endpoint) if target.translate else ():
            if api in target.apis and not Translator(self.endpoint, self.body).obstacle(api):
                yield api

    def limited(self, tokens: int, streamed: bool) -> Json:
        """The body, with a ceiling on its output."""
        body = dict(self.body)
        if self.api == "gemini":
            config = as_object(body.pop("generation_config", body.get("generationConfig")))
            config = {key: config[key] for key in config if key != "max_output_tokens"}
            return body | {"generationConfig": config | {"maxOutputTokens": tokens}}
        body["stream"] = streamed
        if self.api == "ollama":
            return body | {"options": as_object(body.get("options")) | {"num_predict": tokens}}
        if self.api == "responses":
            return body | {"max_output_tokens": tokens, "store": False}
        if type(budget := at(body, "thinking", "budget_tokens")) is int and budget >= tokens:
            thinking = body.pop("thinking") | {"budget_tokens": tokens // 2}
            if tokens // 2 >= LEAST_THINKING_BUDGET:  # Anthropic wants it below the ceiling
                body["thinking"] = thinking
        return body | {"max_tokens": tokens}

    def transcript(self) -> str:
        """The conversation as text for a judge, in one form whatever its API."""
        try:
            request = CLIENTS[self.api][0](self.body)
        except (KeyError, RequestError):
            return BLOB.sub("[data]", as_text(self.body))
        lines = [
            f"[tool] {tool.name} {as_text(tool.schema or {})} {tool.description or ''}"
            for tool in request.tools
        ]
        lines += [f"[schema of the reply] {as_text(request.schema)}"] * bool(request.schema)
        for turn in request.turns:
            lines += [f"[tool result] {_text(result.parts)}" for result in turn.results]
            lines += [f"[{turn.role}] {_text(turn.parts)}"] * any(turn.parts)
            lines += [shown_call(call.name, call.arguments) for call in turn.calls]
        return "\n".join(lines)


def shown_call(name: str, arguments: str) -> str:
    """A tool call without its id, whose form would tell a judge which provider made it."""
    return f"[tool call] {name} {arguments}"


def is_stored(subject: str | Json) -> bool:
    """Whether it goes on from a history that only one server has."""
    return bool(at(subject, "previous_response_id") or at(subject, "conversation"))


def _text(parts: list[Part]) -> str:
    return "\n".join(p if isinstance(p, str) else f"[{p.kind}, not shown]" for p in parts)


def _cleaned(api: ApiName, subject: str | Json) -> Json:
    if isinstance(subject, str):
        return {"messages": [{"role": "user", "content": subject}]}
    body = {key: subject[key] for key in KEPT_FIELDS if subject.get(key) is not None}
    if api == "responses":
        body.pop("prompt", None)  # it names a stored prompt, which may have tools of its own
        if isinstance(body.get("input"), list):
            body["input"] = [_with_client_tools(api, item) for item in body["input"]]
    body = _with_client_tools(api, body)
    if not body.get("tools"):
        for key in ("tools", "tool_choice", "toolConfig", "tool_config", "parallel_tool_calls"):
            body.pop(key, None)
    return APIS[api].without_signed_reasoning(body, lambda _: True)


def _with_client_tools(api: ApiName, holder: Any) -> Any:
    if not (isinstance(holder, dict) and "tools" in holder):
        return holder
    given = holder["tools"]
    tools = [given] if isinstance(given, dict) else objects(given)
    if api == "gemini":
        kept = [{key: tool[key]} for tool in tools for key in GEMINI_FUNCTIONS if key in tool]
    else:
        kept = [tool for tool in tools if CLIENT_TOOL.fullmatch(str(tool.get("type") or "custom"))]
    return holder | {"tools": kept}
