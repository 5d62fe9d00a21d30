"""The loader, the real encoder, and what a damaged or unsupported model says."""

import json
import shutil
from contextlib import suppress

import numpy as np
import pytest
from harness import DATA, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from turnout.kernels import _native
from turnout.kernels.cpu.native import Native
from turnout.kernels.ops import Graph, Tokens
from turnout.kernels.reference import Reference
from turnout.kernels.selfcheck import relative_error
from turnout.scorers.checkpoint import Checkpoint, CheckpointError
from turnout.scorers.encoders.modernbert import Config, ModernBert
from turnout.scorers.families.features import Reader


def write(path, data, **header):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(dtype, shape, begin, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.mark.parametrize("kernels", [*_native.paths(False), "numpy"])
def test_the_real_encoder_matches_transformers_past_the_window(encoder, kernels):
    golden = np.load(DATA / "encoder.npz")
    model = ModernBert(
        Config.read(encoder / "config.json"), Checkpoint(encoder / "model.safetensors")
    )
    backend = Reference() if kernels == "numpy" else Native(kernels, 2)
    program = backend.compile(Graph({"y": model.final_norm(model.states()[-1])}))
    assert len(golden["ids"]) > 2 * model.config.local_attention
    assert (
        relative_error(program([Tokens(golden["ids"].tolist())])["y"][::16], golden["rows"]) < 1e-4
    )


def test_a_classifier_reads_markers_as_text_and_keeps_head_and_tail(encoder):
    config = Config.read(encoder / "config.json")
    read = Reader(encoder, config, 128)
    assert max(read("<|return|> <|startoftext|> <|reserved_200020|>")[1:-1]) < config.cls_token_id
    ids = read("Start" + " middle" * 9000 + " finish")
    assert (len(ids), ids[1], ids[-2]) == (128, read("Start")[1], read(" finish")[1])


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [("F32", "0000c0bf", "0000c07f"), ("F16", "00be", "007c"), ("BF16", "c0bf", "80ff")],
)
def test_each_stored_form_is_read_and_checked(tmp_path, dtype, good, bad):
    size = len(good) // 2
    header = {"a": entry(dtype, [1, 1], 0, size), "b": entry(dtype, [1, 1], size, 2 * size)}
    weights = Checkpoint(write(tmp_path / "w", bytes.fromhex(good + bad), **header))
    assert weights.floats("a", 1, 1) == -1.5
    for read in (weights.floats, weights.table):
        with pytest.raises(CheckpointError, match="tensor b holds NaN"):
            read("b", 1, 1)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"a": entry("F32", [2], 0, 4)}, "a has 4 bytes"),
        ({"a": entry("F32", [2], 0, 8), "b": entry("F32", [1], 4, 8)}, "b overlaps"),
        ({"a": entry("F32", [2], 4, 12)}, "cut short: tensor a"),
        ({"a": entry("F32", [2], -8, 0)}, "a overlaps"),
        ({"a": entry("I32", [2], 0, 8)}, "a is I32"),
        ({"a": entry("F32", [1, 2], 0, 8)}, r"a has shape \[1, 2\], not \[2\]"),
        ({"a": {"dtype": "F32"}}, "header of tensor a"),
        ({"z": entry("F32", [2], 0, 8)}, "a is missing"),
    ],
)
def test_a_bad_header_names_the_tensor(tmp_path, header, message):
    with pytest.raises(CheckpointError, match=message):
        Checkpoint(write(tmp_path / "w", bytes(8), **header)).floats("a", 2)


@settings(max_examples=300)
@given(data=st.data(), byte=st.sampled_from(b"\0\xff-9[{ "))
def test_damage_is_refused_or_harmless(tmp_path, data, byte):
    path = write(tmp_path / "w", bytes(16), a=entry("F32", [2, 2], 0, 16))
    damaged = bytearray(path.read_bytes())
    places = st.integers(0, len(damaged) - 1)
    damaged[data.draw(places)] = byte
    path.write_bytes(damaged[: data.draw(st.none() | places)])
    with suppress(CheckpointError):
        assert np.isfinite(Checkpoint(path).floats("a", 2, 2)).all()


@pytest.mark.parametrize(
    ("layout", "tensor"),
    [
        ("laya", "encoder.layers.2.mlp.Wi.weight"),
        ("gliner", "encoder.encoder.layer.1.output.dense.weight"),
    ],
)
def test_damaged_weights_name_the_file_and_tensor(tiny, tmp_path, layout, tensor):
    path = shutil.copytree(tiny / layout, tmp_path / layout) / "model.safetensors"
    whole, weights = path.read_bytes(), load_file(path)
    for damage, problem in ((weights[tensor] * np.nan, "NaN"), (weights[tensor][1:], "shape")):
        save_file(weights | {tensor: damage}, path)
        message = refused("daemon", path.parent)
        assert str(path) in message and tensor in message and problem in message
    path.write_bytes(whole[:-1000])
    assert f"{path}: the file is cut short: tensor " in refused("daemon", path.parent)


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("laya/rl_agent_config.json", {"option_layout": "zigzag"}, "option_layout 'zigzag'"),
        ("laya/rl_agent_config.json", {"head_layers": 1}, "head.layers.1."),
        ("laya/encoder/config.json", {"hidden_activation": "mish"}, "mish"),
        ("laya/encoder/config.json", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("gliner/config.json", {"architecture": "boundary"}, "boundary architecture"),
        ("gliner/encoder_config/config.json", {"conv_kernel_size": 3}, "conv_kernel_size"),
    ],
)
def test_an_unsupported_configuration_is_refused_by_name(tiny, tmp_path, file, change, named):
    layout = file.partition("/")[0]
    shutil.copytree(tiny / layout, tmp_path / layout)
    (tmp_path / file).write_text(json.dumps(json.loads((tiny / file).read_text()) | change))
    assert named in refused("daemon", tmp_path / layout)
