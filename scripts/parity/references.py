"""The `laya` and `gliner2` packages, asked in Turnout's terms."""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from cases import Json


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class LayaReference:
    def __init__(self, folder: Path) -> None:
        import laya

        self.agent = laya.load(str(folder), device="cpu")

    def decide(self, request: Json) -> Any:
        return self.agent.system_one(request["state"], request["questions"])

    def encode(self, text: str) -> Any:
        tokenizer = self.agent.tok
        return tokenizer(text.replace(tokenizer.mask_token, " "), add_special_tokens=False)[
            "input_ids"
        ]

    def expect(self, request: Json) -> Json:
        seen: list[Any] = []
        hook = self.agent.model.register_forward_hook(lambda _, *call: seen.extend(call))
        reply = self.decide(request)
        hook.remove()
        (ids, real, markers, marked, *_), (logits, _) = seen
        usage = ("input_tokens", "output_tokens", "state_tokens", "state_tokens_dropped")
        return {
            "request": request,
            "ids": [row[keep.bool()].tolist() for row, keep in zip(ids, real, strict=True)],
            "markers": [row[keep].tolist() for row, keep in zip(markers, marked, strict=True)],
            "logits": [row[keep].tolist() for row, keep in zip(logits, marked, strict=True)],
            "answers": reply["answers"],
            "usage": {key: reply["usage"][key] for key in usage},
        }


class GlinerReference:
    def __init__(self, folder: Path) -> None:
        from gliner2 import GLiNER2

        with contextlib.redirect_stdout(io.StringIO()):
            self.model = GLiNER2.from_pretrained(str(folder)).eval()

    def decide(self, request: Json) -> Any:
        return self.model.classify_text(as_text(request["state"]), self._tasks(request))

    def encode(self, text: str) -> Any:
        tokenizer = self.model.processor.tokenizer
        return tokenizer.convert_tokens_to_ids(tokenizer.tokenize(text))

    def words(self, text: str) -> list[str]:
        return [word for word, _, _ in self.model.processor.word_splitter(text)]

    def expect(self, request: Json) -> Json:
        tasks, logits = self._tasks(request), []
        hook = self.model.classifier.register_forward_hook(
            lambda *call: logits.append(call[2][:, 0])
        )
        decisions = self.decide(request)
        hook.remove()
        schema = self.model._classification_schema(tasks)
        batch = self.model.processor.collate_fn_inference([(as_text(request["state"]), schema)])

        answers: Json = {}
        for (name, question), row in zip(request["questions"].items(), logits, strict=True):
            p = row.softmax(0).tolist()
            shares = {label: round(x, 4) for label, x in zip(tasks[name]["labels"], p, strict=True)}
            answers[name] = {
                "choice": {"choice": decisions[name], "probabilities": shares},
                "score": {
                    "score": round(sum(i * x for i, x in enumerate(p)), 4),
                    "probabilities": shares,
                },
                "noul": {"noul": round(p[0], 4)},
            }[question["type"]]
        return {
            "request": request,
            "ids": batch.input_ids.tolist(),
            "markers": [list(places[1:]) for places in batch.schema_special_indices[0]],
            "logits": [row.tolist() for row in logits],
            "answers": answers,
            "usage": {"input_tokens": batch.input_ids.shape[1]},
        }

    @staticmethod
    def _tasks(request: Json) -> Json:
        tasks = {}
        for name, question in request["questions"].items():
            criteria = question.get("criteria") or {}
            if question["type"] == "noul":
                criteria = {"yes": criteria.get("true"), "no": criteria.get("false")}
            elif question["type"] == "score":
                criteria = {str(level): about for level, about in enumerate(criteria)}
            elif isinstance(criteria, list):
                criteria = dict.fromkeys(criteria)
            tasks[name] = {
                "labels": list(criteria),
                "prompt": as_text(question["instructions"]),
                "label_descriptions": {
                    label: as_text(about) for label, about in criteria.items() if about
                },
            }
        return tasks


def reference_for(folder: Path) -> LayaReference | GlinerReference:
    return (
        LayaReference(folder)
        if (folder / "rl_agent_config.json").exists()
        else GlinerReference(folder)
    )
