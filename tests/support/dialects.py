"""One conversation or reply, spelled in each API as its documentation gives it.

A conversation is `(system, turns)`. A turn is `("user", text, images)`, or
`("assistant", text, calls)` where a call is `(id, name, arguments, result)`.
"""

import json

PNG = "iVBORw0KGgo="
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
SSE, NDJSON, JSON = "text/event-stream", "application/x-ndjson", "application/json"


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def chat_request(system, turns, tools=()):
    messages = [{"role": "system", "content": system}] * bool(system)
    for role, text, more in turns:
        if role == "user":
            image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
            content = [{"type": "text", "text": text}, *[image] * more] if more else text
            messages.append({"role": role, "content": content})
            continue
        calls = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": compact(args)}}
            for id, name, args, _ in more
        ]
        messages.append({"role": role, "content": text} | ({"tool_calls": calls} if calls else {}))
        messages += [{"role": "tool", "tool_call_id": c[0], "content": c[3]} for c in more]
    functions = [{"name": name, "description": "d", "parameters": SCHEMA} for name in tools]
    declared = [{"type": "function", "function": function} for function in functions]
    return {"messages": messages} | ({"tools": declared} if tools else {})


def messages_request(system, turns, tools=()):
    messages = []
    for role, text, more in turns:
        blocks = [{"type": "text", "text": text}] * bool(text)
        if role == "user":
            source = {"type": "base64", "media_type": "image/png", "data": PNG}
            blocks += [{"type": "image", "source": source}] * more
            messages.append({"role": role, "content": blocks})
            continue
        blocks += [{"type": "tool_use", "id": c[0], "name": c[1], "input": c[2]} for c in more]
        results = [{"type": "tool_result", "tool_use_id": c[0], "content": c[3]} for c in more]
        messages.append({"role": role, "content": blocks})
        messages += [{"role": "user", "content": results}] * bool(results)
    declared = [{"name": name, "description": "d", "input_schema": SCHEMA} for name in tools]
    return {"system": system, "messages": messages, "tools": declared}


def responses_request(system, turns, tools=()):
    items = []
    for role, text, more in turns:
        if role == "user":
            image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
            parts = [{"type": "input_text", "text": text}, *[image] * more]
            items.append({"role": role, "content": parts})
            continue
        items += [{"role": role, "content": [{"type": "output_text", "text": text}]}] * bool(text)
        for id, name, args, _ in more:
            call = {"call_id": id, "name": name, "arguments": compact(args)}
            items.append({"type": "function_call"} | call)
        items += [{"type": "function_call_output", "call_id": c[0], "output": c[3]} for c in more]
    declared = [
        {"type": "function", "name": name, "description": "d", "parameters": SCHEMA}
        for name in tools
    ]
    return {"instructions": system, "input": items, "tools": declared}


def gemini_request(system, turns, tools=()):
    contents = []
    for role, text, more in turns:
        parts = [{"text": text}] * bool(text)
        if role == "user":
            parts += [{"inlineData": {"mimeType": "image/png", "data": PNG}}] * more
            contents.append({"role": role, "parts": parts})
            continue
        parts += [{"functionCall": {"id": c[0], "name": c[1], "args": c[2]}} for c in more]
        results = [
            {"functionResponse": {"id": id, "name": name, "response": {"output": result}}}
            for id, name, _, result in more
        ]
        contents.append({"role": "model", "parts": parts})
        contents += [{"role": "user", "parts": results}] * bool(results)
    declared = [{"name": n, "description": "d", "parametersJsonSchema": SCHEMA} for n in tools]
    return {
        "systemInstruction": {"parts": [{"text": system}]},
        "contents": contents,
        "tools": [{"functionDeclarations": declared}],
    }


def ollama_request(system, turns, tools=()):
    messages = [{"role": "system", "content": system}]
    for role, text, more in turns:
        if role == "user":
            messages.append({"role": role, "content": text, "images": [PNG] * more})
            continue
        calls = [{"id": c[0], "function": {"name": c[1], "arguments": c[2]}} for c in more]
        messages.append({"role": role, "content": text, "tool_calls": calls})
        messages += [{"role": "tool", "tool_name": c[1], "content": c[3]} for c in more]
    return chat_request("", [], tools) | {"messages": messages, "options": {}}


REQUESTS = {
    "chat": chat_request,
    "messages": messages_request,
    "responses": responses_request,
    "gemini": gemini_request,
    "ollama": ollama_request,
}


def sse(*events):
    """An event that has a `type` is named after it."""
    return b"".join(
        (f"event: {event['type']}\n" if "type" in event else "").encode()
        + f"data: {json.dumps(event)}\n\n".encode()
        for event in events
    )


def pieces(text, size=3):
    return [text[start : start + size] for start in range(0, len(text), size)]


def chunk(finish_reason=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def chat_reply(reasoning, text, calls, streamed):
    """Each reply has 100 tokens in, of which 60 were cached, and 7 out."""
    usage = {"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}
    usage["prompt_tokens_details"] = {"cached_tokens": 60}
    finish = "tool_calls" if calls else "stop"
    if not streamed:
        message = chat_request("", [("assistant", text, calls)])["messages"][0]
        choice = {"message": message | {"reasoning_content": reasoning}, "finish_reason": finish}
        return json.dumps({"choices": [choice], "usage": usage}).encode()
    events = [chunk(role="assistant", content="")]
    events += [chunk(reasoning_content=piece) for piece in pieces(reasoning)]
    events += [chunk(content=piece) for piece in pieces(text)]
    for index, (id, name, args, _) in enumerate(calls):
        parts = [{"id": id, "type": "function", "function": {"name": name, "arguments": ""}}]
        parts += [{"function": {"arguments": piece}} for piece in pieces(json.dumps(args))]
        events += [chunk(tool_calls=[{"index": index} | part]) for part in parts]
    return sse(*events, chunk(finish), {"choices": [], "usage": usage}) + b"data: [DONE]\n\n"


def messages_reply(reasoning, text, calls, streamed):
    blocks = [{"type": "thinking", "thinking": reasoning, "signature": "c2ln"}] * bool(reasoning)
    blocks += messages_request("", [("assistant", text, calls)])["messages"][0]["content"]
    usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 7}
    stop = {"stop_reason": "tool_use" if calls else "end_turn"}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "usage": usage}
    if not streamed:
        return json.dumps(message | stop | {"content": blocks}).encode()
    message |= {"content": [], "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, block in enumerate(blocks):
        if (kind := block["type"]) == "tool_use":
            start, arguments = block | {"input": {}}, pieces(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in arguments]
        else:
            start = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in pieces(block[kind])]
            deltas += [{"type": "signature_delta", "signature": "c2ln"}] * (kind == "thinking")
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    last = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 7}}
    return sse(*events, last, {"type": "message_stop"})


def responses_reply(reasoning, text, calls, streamed):
    thought = {
        "summary": [{"type": "summary_text", "text": reasoning}],
        "encrypted_content": "c2ln",
    }
    said = {"role": "assistant", "content": [{"type": "output_text", "text": text}]}
    output = [({"type": "reasoning"} | thought, "reasoning_summary_text", reasoning)]
    output += [({"type": "message"} | said, "output_text", text)]
    for id, name, args, _ in calls:
        call = {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
        output.append((call, "function_call_arguments", call["arguments"]))
    output = [
        (item | {"id": f"item_{n}"}, *rest) for n, (item, *rest) in enumerate(output) if rest[1]
    ]
    usage = {"input_tokens": 100, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 60}}
    response = {"id": "resp_1", "object": "response", "error": None, "status": "in_progress"}
    done = response | {"status": "completed", "output": [o[0] for o in output], "usage": usage}
    if not streamed:
        return json.dumps(done).encode()
    events = [{"type": "response.created", "response": response}]
    for index, (item, kind, whole) in enumerate(output):
        empty = {"summary": [], "content": [], "arguments": ""}
        start, where = {k: empty.get(k, v) for k, v in item.items()}, {"output_index": index}
        events.append({"type": "response.output_item.added", "item": start} | where)
        events += [{"type": f"response.{kind}.delta", "delta": p} | where for p in pieces(whole)]
        events.append({"type": "response.output_item.done", "item": item} | where)
    return sse(*events, {"type": "response.completed", "response": done})


REPLIES = {"chat": chat_reply, "messages": messages_reply, "responses": responses_reply}
