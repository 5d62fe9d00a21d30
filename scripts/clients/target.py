"""An LLM server that answers well enough for real agents, and keeps what they sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


def chat_reply(text: str, tokens: int, call_id: str = "") -> tuple[Json, list[Json]]:
    """The whole reply, and the events that stream it."""
    message: Json = {"role": "assistant", "content": text}
    if call_id:
        function = {"name": "read_files", "arguments": '{"files": [{"path": "AGENTS.md"}]}'}
        message["tool_calls"] = [
            {"index": 0, "id": call_id, "type": "function", "function": function}
        ]
    usage = {"prompt_tokens": tokens, "completion_tokens": 1, "total_tokens": tokens + 1}
    common = {"id": "chat_1", "created": 1, "model": "m", "usage": usage}
    choice = {"index": 0, "finish_reason": "tool_calls" if call_id else "stop"}
    whole = common | {"object": "chat.completion", "choices": [choice | {"message": message}]}
    chunk = common | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return whole, [chunk]


def responses_reply(text: str, tokens: int) -> tuple[Json, list[Json]]:
    content = [{"type": "output_text", "text": text}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": content}
    usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
    whole = {"id": "resp_1", "object": "response", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": whole},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def messages_reply(text: str, tokens: int) -> tuple[Json, list[Json]]:
    usage = {"input_tokens": tokens, "output_tokens": 1}
    start = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "usage": usage}
    end = {"stop_reason": "end_turn"}
    return start | end | {"content": [{"type": "text", "text": text}]}, [
        {"type": "message_start", "message": start | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]


REPLIES = {"responses": responses_reply, "messages": messages_reply}


class Target(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies: list[bytes] = []
        self.answer = "Done."
        self.next_prompt_tokens = 1
        """What it reports once. An agent compacts when this nears its context."""
        self.calls_left = 0
        """How many more of its chat replies call Cline's tool that reads a file."""
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    server: Target

    def log_message(self, *_: Any) -> None:
        pass

    def do_GET(self) -> None:
        self.send("application/json", "{}")

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.bodies.append(body)
        request = json.loads(body)
        reply = REPLIES.get(self.path.partition("?")[0].rpartition("/")[2], chat_reply)
        whole, events = reply(self.server.answer, self.server.next_prompt_tokens)
        if self.server.calls_left and request.get("tools"):
            whole, events = chat_reply(self.server.answer, 1, f"call_{self.server.calls_left}")
            self.server.calls_left -= 1
        self.server.next_prompt_tokens = 1
        if request.get("stream"):
            stream = "".join(
                f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n"
                for event in events
            )
            self.send("text/event-stream", stream + "data: [DONE]\n\n" * (reply is chat_reply))
        else:
            self.send("application/json", json.dumps(whole))

    def send(self, media_type: str, text: str) -> None:
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())
