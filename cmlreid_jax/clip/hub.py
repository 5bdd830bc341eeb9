"""Finds the folder that holds CLIP's weights and tokenizer."""

import shutil
from pathlib import Path

from cmlreid_jax.errors import InputError, first_line
from cmlreid_jax.files import replacing

DEFAULT_WEIGHTS = "timm/vit_base_patch16_clip_224.openai"
WEIGHT_FILES = ("open_clip_model.safetensors", "model.safetensors")
_TOKENIZER_FILES = ("tokenizer*.json", "special_tokens_map.json", "vocab.json", "merges.txt")


def weights_file(source: str) -> Path:
    """The safetensors file of `source`: a folder, or a hub repository, downloaded once."""
    folder = Path(source).expanduser()
    if not folder.is_dir():
        folder = _download(source)
    if (path := _find_weights(folder)) is None:
        raise InputError(
            f"{source} holds neither {' nor '.join(WEIGHT_FILES)}. "
            "Set model.weights to a folder or hub repository with one of them."
        )
    return path


def copy_weights(source: str, folder: Path) -> None:
    weights = weights_file(source)
    tokenizer = (path for pattern in _TOKENIZER_FILES for path in weights.parent.glob(pattern))
    for path in (*tokenizer, weights):
        with replacing(folder / path.name) as scratch:
            shutil.copyfile(path, scratch)


def _find_weights(folder: Path) -> Path | None:
    return next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), None)


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        # The cache comes first, so that a node with no network never waits for one.
        for name in WEIGHT_FILES:
            cached = try_to_load_from_cache(repository, name)
            if isinstance(cached, str) and Path(cached).with_name("vocab.json").exists():
                return Path(cached).parent
        return Path(
            snapshot_download(repository, allow_patterns=[*WEIGHT_FILES, *_TOKENIZER_FILES])
        )
    except Exception as error:  # The hub client's errors have no common base.
        raise InputError(
            f"The CLIP weights '{repository}' are not a folder and could not be downloaded: "
            f"{first_line(error)}\nOn a machine with a network run `cmlreid fetch-weights FOLDER`, "
            "then pass --config.model.weights=FOLDER."
        ) from error
