"""Our towers against transformers' PyTorch model on the same weights."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from cmlreid_jax.clip.architecture import ARCHITECTURES
from cmlreid_jax.clip.hub import DEFAULT_WEIGHTS, weights_file
from cmlreid_jax.clip.image_tower import ImageTower
from cmlreid_jax.clip.text_tower import TextTower
from cmlreid_jax.clip.weights import load_clip
from cmlreid_jax.datasets.images import to_pixels

torch = pytest.importorskip("torch", reason="the reference is PyTorch: install [benchmarks]")
transformers = pytest.importorskip("transformers")

SIZE = (256, 128)
RENAMES = [
    ("visual.conv1", "vision_model.embeddings.patch_embedding"),
    ("visual.class_", "vision_model.embeddings.class_"),
    ("visual.positional_embedding", "vision_model.embeddings.position_embedding.weight"),
    ("visual.ln_pre", "vision_model.pre_layrnorm"),
    ("visual.ln_post", "vision_model.post_layernorm"),
    ("visual.transformer.resblocks", "vision_model.encoder.layers"),
    ("transformer.resblocks", "text_model.encoder.layers"),
    ("positional_embedding", "text_model.embeddings.position_embedding.weight"),
    ("token_embedding", "text_model.embeddings.token_embedding"),
    ("ln_final", "text_model.final_layer_norm"),
    (".ln_", ".layer_norm"),
    (".attn.", ".self_attn."),
    ("c_fc", "fc1"),
    ("c_proj", "fc2"),
]


def torch_model(shapes):
    def tower(part):
        return {
            "hidden_size": part.width,
            "intermediate_size": 4 * part.width,
            "num_hidden_layers": part.layers,
            "num_attention_heads": part.heads,
        }

    vision = {**tower(shapes.image), "patch_size": shapes.patch, "image_size": 14 * shapes.patch}
    config = transformers.CLIPConfig(
        text_config=tower(shapes.text), vision_config=vision, projection_dim=shapes.embedding
    )
    return transformers.CLIPModel(config).eval().requires_grad_(False)


def transformers_names(tensors):
    renamed = {
        "visual_projection.weight": tensors.pop("visual.proj").T,
        "text_projection.weight": tensors.pop("text_projection").T,
    }
    for name, tensor in tensors.items():
        for old, new in RENAMES:
            name = name.replace(old, new)
        if "in_proj_" in name:
            for letter, part in zip("qkv", np.split(tensor, 3), strict=True):
                renamed[name.replace("in_proj_", f"{letter}_proj.")] = part
        else:
            renamed[name] = tensor
    return {name: torch.from_numpy(tensor) for name, tensor in renamed.items()}


def torch_image_features(model, pixels, patch):
    mean, std = transformers.image_utils.OPENAI_CLIP_MEAN, transformers.image_utils.OPENAI_CLIP_STD
    inputs = torch.tensor((pixels / 255 - mean) / std).float().permute(0, 3, 1, 2)
    vision = model.vision_model
    table = vision.embeddings.position_embedding.weight
    grid = torch.nn.functional.interpolate(
        table[1:].T.reshape(1, -1, 14, 14), [side // patch for side in SIZE], mode="bilinear"
    )
    tokens = (vision.embeddings.patch_embedding(inputs) + grid).flatten(2).transpose(1, 2)
    first = (vision.embeddings.class_embedding + table[0]).expand(len(tokens), 1, -1)
    hidden = vision.encoder(vision.pre_layrnorm(torch.cat([first, tokens], 1))).last_hidden_state
    return model.visual_projection(vision.post_layernorm(hidden[:, 0])).numpy()


def torch_text_features(model, ids):
    """On all 77 tokens."""
    padded = torch.tensor([[*row, *[49407] * (77 - len(row))] for row in ids])
    return model.text_projection(model.text_model(padded).pooler_output).numpy()


def lowest_cosine(ours, theirs):
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(((ours * theirs).sum(1) / norms).min())


@pytest.fixture(scope="module")
def photos(drawn_sites):
    """Real ones from the folder in CMLREID_PHOTOS, or else drawn ones."""
    folder = Path(os.environ.get("CMLREID_PHOTOS") or drawn_sites[0][0])
    paths = sorted(path for path in folder.rglob("*") if path.suffix in (".png", ".jpg"))
    return np.stack([to_pixels(Image.open(path), SIZE) for path in paths[:: len(paths) // 8][:8]])


def test_transformers_tensor_names_and_packed_prompts(tmp_path, photos):
    shapes = ARCHITECTURES["tiny"]
    torch.manual_seed(0)
    model = torch_model(shapes)
    for parameter in model.parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))  # Biases start at zero, and hide slips.
    model.save_pretrained(tmp_path)
    clip = load_clip(str(tmp_path), shapes, SIZE)

    ours = jax.jit(ImageTower(shapes).apply)({"params": clip.image_params()}, photos).projected
    np.testing.assert_allclose(ours, torch_image_features(model, photos, shapes.patch), atol=1e-4)

    # 32 prompts make two packed rows.
    words = np.random.default_rng(0).integers(1000, size=(32, 4))
    ids = np.array([[49406, 7, 8, *row, 49407] for row in words])
    table = model.text_model.embeddings.token_embedding.weight.numpy()
    read = jax.jit(TextTower(shapes).apply)
    ours = read({"params": clip.text_params()}, table[ids[0, :3]], table[ids[:, 3:]])
    np.testing.assert_allclose(ours, torch_text_features(model, ids), atol=1e-4)


@pytest.mark.slow
def test_published_weights(photos):
    shapes, path = ARCHITECTURES["ViT-B-16"], weights_file(DEFAULT_WEIGHTS)
    with torch.device("meta"):
        model = torch_model(shapes)
    model.load_state_dict(transformers_names(load_file(path)), assign=True)
    model.text_model.embeddings.position_ids = torch.arange(77)[None]
    phrases = [
        f"a photo of a {words}" for words in ("red coat", "tall man", "blue hat", "small dog")
    ]
    ids = transformers.CLIPTokenizer.from_pretrained(path.parent)(phrases)["input_ids"]
    assert ids[0][:5] == [49406, 320, 1125, 539, 320]
    images, texts = torch_image_features(model, photos, 16), torch_text_features(model, ids)

    clip = load_clip(DEFAULT_WEIGHTS, shapes, SIZE)
    prompts = np.stack([clip.embed_phrase(phrase) for phrase in phrases])
    image_params, text_params = {"params": clip.image_params()}, {"params": clip.text_params()}
    for dtype, least in ((jnp.float32, 0.99999), (jnp.bfloat16, 0.997)):
        our_images = jax.jit(ImageTower(shapes, dtype).apply)(image_params, photos).projected
        our_texts = jax.jit(TextTower(shapes, dtype).apply)(
            text_params, prompts[0, :5], prompts[:, 5:]
        )
        cosines = lowest_cosine(our_images, images), lowest_cosine(our_texts, texts)
        print(f"{dtype.__name__}: image {cosines[0]:.9f}, text {cosines[1]:.9f}")
        assert min(cosines) >= least
