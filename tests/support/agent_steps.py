"""Writes one agent conversation in the shape of each API, and of agents that use plain text.

A step is a user's text, or (tool, arguments, output), with True after them if it failed.
"""

import json


def chat(n, tool, arguments, output, failed=False):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    call = {"id": f"c{n}", "type": "function", "function": {"name": tool, "arguments": text}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{n}", "content": output},
    ]


def ollama(n, tool, arguments, output, failed=False):
    call = {"function": {"name": tool, "arguments": arguments}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_name": tool, "content": output},
    ]


def messages(n, tool, arguments, output, failed=False):
    call = {"type": "tool_use", "id": f"c{n}", "name": tool, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": output, "is_error": failed}
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]


def responses(n, tool, arguments, output, failed=False):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    if "command" in arguments:
        status = f"Process exited with code {int(failed)}"
        output = f"Chunk ID: a{n}f\nWall time: 0.{n} seconds\n{status}\nOutput:\n{output}"
    return [
        {"type": "function_call", "call_id": f"c{n}", "name": tool, "arguments": text},
        {"type": "function_call_output", "call_id": f"c{n}", "output": output},
    ]


def gemini(n, tool, arguments, output, failed=False):
    result = {"name": tool, "response": {"error" if failed else "output": output}}
    return [
        {"role": "model", "parts": [{"functionCall": {"name": tool, "args": arguments}}]},
        {"role": "user", "parts": [{"functionResponse": result}]},
    ]


def xml(n, tool, arguments, output, failed=False):
    fields = "".join(f"<{key}>{value}</{key}>\n" for key, value in arguments.items())
    texts = [f"[{tool}] Result:", output, f"<environment_details>\n{n}\n</environment_details>"]
    return [
        {"role": "assistant", "content": f"Thought {n}.\n<{tool}>\n{fields}</{tool}>"},
        {"role": "user", "content": [{"type": "text", "text": text} for text in texts]},
    ]


def react(n, tool, arguments, output, failed=False):
    call = f"Thought: number {n}\nAction: {tool}\nAction Input: {json.dumps(arguments)}"
    if "command" in arguments:
        call = f"THOUGHT: number {n}\n```bash\n{arguments['command']}\n```"
        output = f"<returncode>{int(failed)}</returncode>\n<output>\n{output}</output>"
    else:
        output = f"Observation: {output}"
    return [{"role": "assistant", "content": call}, {"role": "user", "content": output}]


SHAPES = {each.__name__: each for each in (chat, ollama, messages, responses, gemini, xml, react)}


def conversation(shape, steps):
    def said(role, text):
        if shape == "gemini":
            return {"role": role.replace("assistant", "model"), "parts": [{"text": text}]}
        return {"role": role, "content": text}

    turns = []
    for n, step in enumerate(steps):
        if isinstance(step, str):
            turns += [said("assistant", "Here it is.")] * bool(n) + [said("user", step)]
        else:
            turns += SHAPES[shape](n, *step)
    return {{"responses": "input", "gemini": "contents"}.get(shape, "messages"): turns}
