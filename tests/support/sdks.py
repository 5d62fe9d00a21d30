"""One conversation through each vendor's real SDK: a question, then any tool's result.

Each function takes an `Ask`, and gives a `Heard` for each reply.
"""

import json
from typing import NamedTuple

import anthropic
import ollama
import openai
from google import genai
from google.genai import types

SYSTEM, QUESTION, RESULT = "Be brief.", "What is the weather in Paris?", "Sunny, 21 degrees."
NAME, DESCRIPTION = "get_weather", "Gives the weather in a city."
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}
FUNCTION = {"name": NAME, "description": DESCRIPTION, "parameters": SCHEMA}
MAX_TOKENS = 40


class Heard(NamedTuple):
    text: str
    calls: list
    input_tokens: int
    output_tokens: int


class Ask(NamedTuple):
    url: str
    streamed: bool
    tool: bool = False
    """The tool is offered, and the first reply must call it where the API can say so."""
    structured: bool = False
    model: str = "auto"


def openai_client(ask):
    return openai.OpenAI(base_url=f"{ask.url}/v1", api_key="dummy", max_retries=0)


def chat(ask):
    api = openai_client(ask).chat.completions
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    fields = {"model": ask.model, "max_tokens": MAX_TOKENS, "messages": messages, "temperature": 0}
    if ask.structured:
        wanted = {"name": "city", "schema": SCHEMA}
        fields["response_format"] = {"type": "json_schema", "json_schema": wanted}
    for choice in ("required", "none")[: 1 + ask.tool]:
        if ask.tool:
            fields |= {"tools": [{"type": "function", "function": FUNCTION}], "tool_choice": choice}
        if ask.streamed:
            with api.stream(**fields, stream_options={"include_usage": True}) as stream:
                reply = stream.until_done().current_completion_snapshot
        else:
            reply = api.create(**fields)
        message, usage = reply.choices[0].message, reply.usage
        made = message.tool_calls or []
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in made]
        yield Heard(message.content or "", calls, usage.prompt_tokens, usage.completion_tokens)
        messages.append(message.model_dump(exclude_none=True))
        messages += [{"role": "tool", "tool_call_id": c.id, "content": RESULT} for c in made]


def responses(ask):
    api = openai_client(ask).responses
    items = [{"role": "user", "content": QUESTION}]
    fields = {"model": ask.model, "instructions": SYSTEM, "max_output_tokens": MAX_TOKENS}
    fields |= {"input": items, "temperature": 0}
    if ask.structured:
        fields["text"] = {"format": {"type": "json_schema", "name": "city", "schema": SCHEMA}}
    for choice in ("required", "none")[: 1 + ask.tool]:
        if ask.tool:
            fields |= {"tools": [{"type": "function"} | FUNCTION], "tool_choice": choice}
        if ask.streamed:
            with api.stream(**fields) as stream:
                reply = [*stream][-1].response
        else:
            reply = api.create(**fields)
        made = [item for item in reply.output if item.type == "function_call"]
        calls = [(call.name, json.loads(call.arguments)) for call in made]
        yield Heard(reply.output_text, calls, reply.usage.input_tokens, reply.usage.output_tokens)
        items += reply.output
        items += [
            {"type": "function_call_output", "call_id": c.call_id, "output": RESULT} for c in made
        ]


def messages(ask):
    api = anthropic.Anthropic(base_url=ask.url, api_key="dummy", max_retries=0).messages
    turns = [{"role": "user", "content": QUESTION}]
    fields = {"model": ask.model, "system": SYSTEM, "max_tokens": MAX_TOKENS, "messages": turns}
    fields["extra_body"] = {"temperature": 0}
    if ask.structured:
        fields["output_config"] = {"format": {"type": "json_schema", "schema": SCHEMA}}
    for choice in ("any", "none")[: 1 + ask.tool]:
        if ask.tool:
            tool = {"name": NAME, "description": DESCRIPTION, "input_schema": SCHEMA}
            fields |= {"tools": [tool], "tool_choice": {"type": choice}}
        if ask.streamed:
            with api.stream(**fields) as stream:
                reply = stream.get_final_message()
        else:
            reply = api.create(**fields)
        made, usage = [block for block in reply.content if block.type == "tool_use"], reply.usage
        text = "".join(block.text for block in reply.content if block.type == "text")
        prompt = usage.input_tokens + (usage.cache_read_input_tokens or 0)
        yield Heard(text, [(call.name, call.input) for call in made], prompt, usage.output_tokens)
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": RESULT} for c in made]
        turns += [
            {"role": "assistant", "content": reply.content},
            {"role": "user", "content": results},
        ]


def gemini(ask):
    client = genai.Client(api_key="dummy", http_options={"base_url": ask.url})
    contents = [types.UserContent(QUESTION)]
    config = {"system_instruction": SYSTEM, "max_output_tokens": MAX_TOKENS, "temperature": 0}
    if ask.structured:
        config |= {"response_mime_type": "application/json", "response_json_schema": SCHEMA}
    for mode in ("ANY", "NONE")[: 1 + ask.tool]:
        if ask.tool:
            tool = {"name": NAME, "description": DESCRIPTION, "parameters_json_schema": SCHEMA}
            config["tools"] = [{"function_declarations": [tool]}]
            config["tool_config"] = {"function_calling_config": {"mode": mode}}
        fields = {"model": ask.model, "contents": contents, "config": config}
        if ask.streamed:
            replies = [*client.models.generate_content_stream(**fields)]
        else:
            replies = [client.models.generate_content(**fields)]
        parts, usage = (
            [part for reply in replies for part in reply.parts],
            replies[-1].usage_metadata,
        )
        calls = [(p.function_call.name, p.function_call.args) for p in parts if p.function_call]
        text = "".join(part.text or "" for part in parts if not part.thought)
        yield Heard(text, calls, usage.prompt_token_count, usage.candidates_token_count)
        results = [
            types.Part.from_function_response(name=name, response={"output": RESULT})
            for name, _ in calls
        ]
        contents += [types.ModelContent(parts), types.Content(role="user", parts=results)]


def ollama_chat(ask):
    turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": QUESTION}]
    fields = {"stream": ask.streamed, "options": {"num_predict": MAX_TOKENS, "temperature": 0}}
    fields["format"] = SCHEMA if ask.structured else None
    fields["tools"] = [{"type": "function", "function": FUNCTION}] if ask.tool else None
    for _ in range(1 + ask.tool):
        reply = ollama.Client(ask.url).chat(ask.model, turns, **fields)
        lines = [*reply] if ask.streamed else [reply]
        made = [call for line in lines for call in line.message.tool_calls or ()]
        text = "".join(line.message.content for line in lines)
        calls = [(call.function.name, call.function.arguments) for call in made]
        yield Heard(text, calls, lines[-1].prompt_eval_count, lines[-1].eval_count)
        turns.append({"role": "assistant", "content": text, "tool_calls": made})
        turns += [{"role": "tool", "tool_name": name, "content": RESULT} for name, _ in calls]


SDKS = {
    "chat": chat,
    "responses": responses,
    "messages": messages,
    "gemini": gemini,
    "ollama": ollama_chat,
}
ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError, ollama.ResponseError)
