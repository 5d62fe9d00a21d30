"""Laya from GGUF files that are written here, from the tiny checkpoints, in ggmlc's layout."""

import json

import numpy as np
import pytest
from cases import TEAM, TICKET, compare, random_strings
from ggmlc import Type, fields_of, tensors_of, write
from harness import DATA, Daemon, refused

from turnout.router.wire import Assignment
from turnout.scorers.checkpoint import CheckpointError
from turnout.scorers.devices import open_cpu
from turnout.scorers.families.gguf_tokenizer import rebuild_tokenizer
from turnout.scorers.families.laya_prompt import Prompter, Vocabulary
from turnout.scorers.gguf_file import GgufFile
from turnout.scorers.worker import Worker

ASK = {"state": TICKET, "questions": {"team": TEAM}}


def golden(layout):
    return json.loads((DATA / "tiny" / layout / "golden.json").read_text())


def compiled(folder, path, kind=Type.F32):
    return write(path, tensors_of(folder), fields_of(folder), kind)


@pytest.mark.parametrize("layout", ["laya", "laya-multilingual"])
def test_an_unrounded_file_answers_as_the_reference_does(tiny, tmp_path, layout):
    path, expected = compiled(tiny / layout, tmp_path / "x.gguf"), golden(layout)
    with Daemon(path, "--allow-truncation") as daemon:
        for case in expected["cases"]:
            compare(case, daemon.ask)

    file = GgufFile(path)
    roles = [file.field(f"laya.{role}_token_id", int) for role in ("cls", "sep", "mask")]
    prompter = Prompter(Vocabulary(rebuild_tokenizer(file, 900, roles), *roles), 1, 1)
    assert list(map(prompter.encode, random_strings(len(expected["ids"])))) == expected["ids"]


@pytest.mark.parametrize(("kind", "tolerance"), [(Type.F16, 0.002), (Type.Q8_0, 0.03)])
def test_a_rounded_file_stays_close_and_is_found_in_a_folder(tiny, tmp_path, kind, tolerance):
    compiled(tiny / "laya-multilingual", tmp_path / "laya_multilingual_f16.gguf")
    path = compiled(tiny / "laya", tmp_path / "laya_typed_decisions_x.gguf", kind)
    case = golden("laya")["cases"][0]
    with Daemon("--models-dir", tmp_path) as daemon:
        reply = daemon.ask(case["request"])
    assert str(path) in daemon.log and reply["model"] == "laya-typed-decisions"
    expected = case["answers"]["team"]["probabilities"]
    assert reply["answers"]["team"]["probabilities"] == pytest.approx(expected, abs=tolerance)


def without(name):
    return lambda tensors, fields: tensors.pop(name, None) is None and fields.pop(name)


def tensor(name, change):
    return lambda tensors, _: tensors.update({name: change(tensors.get(name))})


def field(key, value):
    return lambda _, fields: fields.update({key: value})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without("wo.2.weight"), "tensor wo.2.weight is missing"),
        (without("qkv.2.weight"), "tensor linear_16_baked_bias is missing"),
        (without("linear_24_baked_bias"), "linear_24_baked_bias is missing"),
        (without("laya.max_len"), "it has no laya.max_len"),
        (tensor("mlp_norm_w.1", lambda _: np.ones(128)), "mlp_norm_w.1 is not part of"),
        (tensor("mlp_wi.1.weight", np.transpose), r"has shape \[128, 144\], not \[144, 128\]"),
        (tensor("head_wo.1.weight", lambda v: v * np.nan), "head_wo.1.weight holds NaN"),
        (tensor("sin_slide", lambda v: v * 0.9), "not a plain rotary table"),
        (tensor("slide_bias", np.triu), "not a sliding window"),
        (field("laya.temperature", "[1"), "settings are damaged"),
        (field("laya.mask_token_id", 900), "do not fit its special ids"),
        (field("tokenizer.ggml.pre", "clip"), "'clip' is not supported"),
        (field("tokenizer.ggml.merges", ["no such"]), "tokenizer is damaged"),
    ],
)
def test_what_differs_from_the_layout_is_refused_by_name(tiny, tmp_path, damage, message):
    tensors, fields = tensors_of(tiny / "laya"), fields_of(tiny / "laya")
    damage(tensors, fields)
    path = write(tmp_path / "x.gguf", tensors, fields)
    with pytest.raises(CheckpointError, match=message):
        Worker(Assignment("cpu", "laya-gguf", str(path)), open_cpu("fp32", 1))


def test_other_files_are_refused_with_their_cause(tiny, tmp_path):
    path, parts = tmp_path / "x.gguf", (tensors_of(tiny / "laya"), fields_of(tiny / "laya"))
    assert "architecture llama" in refused("daemon", write(path, *parts, architecture="llama"))
    assert "is Q4_0; F32, F16 and Q8_0" in refused("daemon", write(path, *parts, Type.Q4_0))
    whole = write(path, *parts).read_bytes()
    for size in (4, 30, 5000, len(whole) - 4000):
        path.write_bytes(whole[:size])
        with pytest.raises(CheckpointError, match="damaged or cut short"):
            GgufFile(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "is not a GGUF file" in refused("daemon", path, env={"HF_HUB_CACHE": str(tmp_path)})


def test_without_the_extra_a_gguf_file_is_refused_and_other_models_load(tiny, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['gguf'] = None")
    env, path = {"PYTHONPATH": str(tmp_path)}, compiled(tiny / "laya", tmp_path / "x.gguf")
    assert 'needs the "gguf" extra' in refused("daemon", path, env=env)
    with Daemon(tiny / "laya", env=env) as daemon:
        assert "team" in daemon.ask(ASK)["answers"]
