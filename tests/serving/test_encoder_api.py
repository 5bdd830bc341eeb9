import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pytest
from PIL import Image

import cmlreid_jax
from cmlreid_jax import InputError
from cmlreid_jax.clip.image_tower import ImageTower
from cmlreid_jax.serving import weights
from cmlreid_jax.workdir.checkpoints import load_encoder


def by_the_tower(run, files, dtype):
    model, params = load_encoder(run)
    pixels = np.stack([Image.open(file).resize((16, 32), Image.BICUBIC) for file in files])
    apply = jax.jit(ImageTower(model.shapes, dtype).apply)
    features = np.asarray(apply({"params": params}, pixels).projected)
    return features / np.linalg.norm(features, axis=1, keepdims=True)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-4)])
def test_embeddings_are_the_towers(tiny_run, gallery, encoder, precision, tolerance):
    files = sorted(gallery.rglob("*.png"))[:8]
    loaded = cmlreid_jax.load(tiny_run, precision=precision)
    found = loaded.embed(files)
    assert (found.dtype, loaded.precision) == (np.float32, precision)
    np.testing.assert_allclose(found, by_the_tower(tiny_run, files, precision), atol=tolerance)
    assert loaded.fingerprint == encoder.fingerprint


def test_every_kind_of_photo_gives_one_vector(encoder, gallery):
    file = gallery / "bob/6.png"
    array = np.asarray(Image.open(file))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(array)).save(turned := gallery / "turned.png", exif=exif)
    bgr = array[..., ::-1].copy()
    kinds = [str(file), file.read_bytes(), Image.open(file), array, bgr[..., ::-1], turned]
    kinds += [Image.open(turned), Image.open(file).convert("RGBA")]
    expected = encoder.embed(file)
    for photos in (iter(kinds), array, np.stack([array, array])):
        assert np.abs(encoder.embed(photos) - expected).max() < 1e-5
    assert np.abs(encoder.embed(bgr) - expected).max() > 0.01
    assert encoder.embed([]).shape == (0, 32)


def test_neither_batch_nor_thread_changes_a_vector_or_recompiles(encoder, caplog):
    photos = np.random.default_rng(0).integers(0, 256, (70, 4, 2, 3), np.uint8)
    with ThreadPoolExecutor(4) as pool:
        alone = np.concatenate(list(pool.map(encoder.embed, photos)))
    encoder.embed(photos[:8]), encoder.embed(photos[:32])
    with jax.log_compiles():
        for count in (2, 7, 9, 31, 33, 70):
            np.testing.assert_allclose(encoder.embed(photos[:count]), alone[:count], atol=1e-5)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("photo", "message"),
    [
        (np.zeros((8, 4, 3), np.float32), "Photo 2 is a float32 array"),
        (np.zeros((3, 8, 4), np.uint8), "Photo 2 is a uint8 array of shape (3, 8, 4)"),
        (np.zeros((0, 4, 3), np.uint8), "at least one pixel"),
        (Image.new("RGB", (0, 5)), "Photo 2 is a 0 x 5 image"),
        (Image.new("F", (5, 5)), "mode F"),
        (b"text", "Photo 2 is not a usable image"),
        ("absent.jpg", "absent.jpg cannot be read"),
        (None, "Photo 2 is of type NoneType"),
    ],
)
def test_a_bad_photo_is_named(encoder, photo, message):
    good = np.zeros((8, 4, 3), np.uint8)
    with pytest.raises(InputError, match=re.escape(message)):
        encoder.embed([good, good, photo])


def test_the_fingerprint_follows_weights_and_input_size_but_not_place(
    tiny_run, encoder, older_encoder, tmp_path, monkeypatch
):
    shutil.copytree(tiny_run / "encoders/task-2", tmp_path / "encoders/task-2")
    assert cmlreid_jax.load(tmp_path).fingerprint == encoder.fingerprint
    assert older_encoder.fingerprint != encoder.fingerprint
    model, params = load_encoder(tiny_run)
    sideways = replace(model, height=model.width, width=model.height)
    monkeypatch.setattr(weights, "load_encoder", lambda *_: (sideways, params))
    assert cmlreid_jax.load(tiny_run).fingerprint != encoder.fingerprint


def test_a_wrong_choice_of_encoder_is_refused(tiny_run, tmp_path):
    for arguments, message in [
        ((tmp_path,), "is not a run"),
        ((tiny_run, 0), "not of task 0"),
        ((tiny_run, None, "half"), "not 'half'"),
    ]:
        with pytest.raises(InputError, match=message):
            cmlreid_jax.load(*arguments)


LIBRARY_USE = """
import contextlib, io, json, sys
import cmlreid_jax
from cmlreid_jax.cli.main import main

for command in ("embed", "evaluate", "index", "search", "export"):
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main([command, "--help"])
cmlreid_jax.Index
early = "jax" in sys.modules
import jax

before = dict(jax.config.values)
cmlreid_jax.load(sys.argv[1]).embed(sys.argv[2])
changed = [name for name in before if jax.config.values[name] != before[name]]
print(json.dumps([early, changed, list(sys.modules)]))
"""


def test_the_library_leaves_jax_alone_and_imports_no_training(tiny_run, gallery):
    command = [sys.executable, "-c", LIBRARY_USE, tiny_run, gallery / "bob/6.png"]
    jax_came_early, changed, modules = json.loads(subprocess.check_output(command))
    assert not jax_came_early
    assert changed == []
    assert "cmlreid_jax.serving.encoder" in modules
    unwanted = {f"cmlreid_jax.{name}" for name in ("training", "methods", "experiments")}
    assert not (unwanted | {"optax", "transformers", "torch"}) & set(modules)
