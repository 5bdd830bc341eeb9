"""test_serving_docs.py runs each export in its own runtime."""

import sys

import jax
import numpy as np
import pytest

import cmlreid_jax
from cmlreid_jax.config.settings import Model
from cmlreid_jax.serving import to_safetensors
from tests.support import cmlreid


def test_stablehlo_is_for_any_batch_on_three_platforms(tiny_run, tmp_path):
    assert cmlreid_jax.export(tiny_run, "stablehlo", tmp_path / "x", task=1).distance < 1e-5
    module = jax.export.deserialize(bytearray((tmp_path / "x").read_bytes()))
    assert (module.platforms, module.nr_devices) == (("cpu", "cuda", "tpu"), 1)
    assert str(module.in_avals[0]) == "uint8[batch,32,16,3]"


@pytest.mark.parametrize("size", [(256, 128), (128, 64), (384, 128), (224, 224), (80, 112)])
def test_pytorch_resizes_the_square_table_onto_ours(size):
    torch = pytest.importorskip("torch")
    rows, columns = size[0] // 16, size[1] // 16
    ours = np.random.default_rng(0).standard_normal((1 + rows * columns, 4), np.float32)
    square = to_safetensors.square_positions(Model(height=size[0], width=size[1]), ours)
    side = max(rows, columns)
    grid = torch.from_numpy(square[1:].T.reshape(1, 4, side, side))
    resized = torch.nn.functional.interpolate(grid, (rows, columns), mode="bicubic")
    np.testing.assert_allclose(resized.reshape(4, -1).T, ours[1:], atol=2e-5)


def test_a_wrong_export_never_replaces_the_old_file(tiny_run, tmp_path, monkeypatch, capsys):
    out = tmp_path / "x.safetensors"
    arguments = ("export", tiny_run, "--format", "safetensors", "--out", out)
    assert cmlreid(*arguments) == 0
    good, solve = out.read_bytes(), to_safetensors.square_positions
    monkeypatch.setattr(to_safetensors, "square_positions", lambda *given: solve(*given)[::-1])
    assert cmlreid(*arguments) == 1
    assert "was not written" in capsys.readouterr().err
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [good]


def test_without_onnx_the_message_names_the_extra(tiny_run, tmp_path, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "cmlreid_jax.serving.to_onnx", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert cmlreid("export", tiny_run, "--format", "onnx", "--out", tmp_path / "x.onnx") == 2
    assert "[onnx]" in capsys.readouterr().err
