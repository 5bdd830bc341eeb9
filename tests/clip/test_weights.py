import huggingface_hub
import numpy as np
import pytest
from safetensors.numpy import save_file

from cmlreid_jax.clip.architecture import ARCHITECTURES
from cmlreid_jax.clip.weights import load_clip, resize_positions
from cmlreid_jax.errors import InputError
from tests.support import cmlreid, train

TINY = ARCHITECTURES["tiny"]


def open_clip_image_tensors():
    shapes = {"conv1.weight": (32, 3, 8, 8), "class_embedding": (32,), "proj": (32, 32)}
    shapes["positional_embedding"] = (197, 32)
    layers = {"ln_pre.": (32,), "ln_post.": (32,)}
    for block in ("transformer.resblocks.0.", "transformer.resblocks.1."):
        layers |= {f"{block}ln_1.": (32,), f"{block}ln_2.": (32,)}
        layers |= {f"{block}attn.in_proj_": (96, 32), f"{block}attn.out_proj.": (32, 32)}
        layers |= {f"{block}mlp.c_fc.": (128, 32), f"{block}mlp.c_proj.": (32, 128)}
    for stem, shape in layers.items():
        shapes |= {f"{stem}weight": shape, f"{stem}bias": shape[:1]}
    return {f"visual.{name}": np.ones(shape, np.float16) for name, shape in shapes.items()}


def load(folder, tensors):
    save_file(tensors, folder / "open_clip_model.safetensors")
    return load_clip(str(folder), TINY, (32, 16))


def test_positions_are_resized_as_a_grid():
    table = np.array([[9.0], [0], [4], [8], [12]], np.float32)
    assert resize_positions(table, 4, 1)[:, 0].tolist() == [9, 2, 4, 8, 10]
    np.testing.assert_array_equal(resize_positions(table, 2, 2), table)


def test_half_precision_weights_become_float32(tmp_path):
    params = load(tmp_path, open_clip_image_tensors()).image_params()
    assert params["block_1"]["mlp_in"]["kernel"].dtype == np.float32
    assert params["positions"].shape == (1 + 4 * 2, 32)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("visual.ln_post.bias", None, "no tensor 'visual.ln_post.bias'"),
        ("visual.proj", np.ones((32, 8)), r"'visual.proj'.*\(32, 8\), not \(32, 32\)"),
        ("visual.transformer.resblocks.2.ln_1.bias", np.ones(32), "more than 2 blocks"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, name, tensor, message):
    tensors = {
        k: v for k, v in {**open_clip_image_tensors(), name: tensor}.items() if v is not None
    }
    with pytest.raises(InputError, match=message):
        load(tmp_path, tensors).image_params()


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"half a download")
    with pytest.raises(InputError, match=r"model\.safetensors is damaged"):
        load_clip(str(tmp_path), TINY, (32, 16))


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    tensors = open_clip_image_tensors() | {"token_embedding.weight": np.ones((49408, 32), "f2")}
    with pytest.raises(InputError, match=r"tokenizer\.json"):
        load(tmp_path, tensors).embed_phrase("a person")


def test_a_failed_download_leaves_the_workdir_free(tmp_path, drawn_sites, monkeypatch, capsys):
    def offline(*args, **kwargs):
        raise ConnectionError("no route to host")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", offline)
    assert train(tmp_path, drawn_sites[0][:1], "--config.model.weights=some/model") == 2
    message = capsys.readouterr().err
    assert "no route to host" in message and "fetch-weights" in message
    assert not (tmp_path / "run.json").exists()


def test_fetched_weights_load_from_their_folder(tmp_path):
    load(tmp_path, open_clip_image_tensors())
    (tmp_path / "tokenizer.json").write_text("{}")
    assert cmlreid("fetch-weights", tmp_path / "copy", "--source", tmp_path) == 0
    assert (tmp_path / "copy/tokenizer.json").exists()
    assert load_clip(str(tmp_path / "copy"), TINY, (32, 16)).image_params()["class_token"].all()
