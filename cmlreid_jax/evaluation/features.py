"""Scores anyone's query and gallery features, read with their labels from an .npz file."""

import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from cmlreid_jax.datasets.table import Labels, Setting
from cmlreid_jax.errors import InputError
from cmlreid_jax.evaluation.ranking import score_features

SIDES = ("query", "gallery")
_DAMAGE = (OSError, EOFError, BadZipFile, zlib.error)


def score_file(path: Path, rule: Setting, *, rerank: bool = False) -> dict[str, Any]:
    """`score_features` on a file's arrays. Outfits are read only if `rule` needs them."""
    kinds = ["people", "cameras"] + ([] if rule == "standard" else ["outfits"])
    names = [f"{side}_{kind}" for side in SIDES for kind in ["features", *kinds]]
    try:
        arrays = _read_arrays(path, names)
        query, gallery = (_checked_features(arrays, f"{side}_features") for side in SIDES)
        if query.shape[1] != gallery.shape[1]:
            raise InputError(
                f"query_features are {query.shape[1]} wide and gallery_features "
                f"{gallery.shape[1]}. Make both with one model, one row per photo."
            )
        numbers = {kind: _numbered(arrays, kind) for kind in kinds}
        labels = Labels(**{"outfits": np.zeros_like(numbers["people"]), **numbers})
        scores = score_features(
            query, gallery, labels[: len(query)], labels[len(query) :], rule, rerank=rerank
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return {**scores, "reranked": True} if rerank else scores


def _read_arrays(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as stream, NpzFile(stream, allow_pickle=False) as file:
            if missing := [name for name in names if name not in file]:
                raise InputError(
                    f"It lacks {', '.join(missing)}, which this setting needs. "
                    f"It holds: {', '.join(file.files) or 'nothing'}."
                )
            return {name: _read_array(file, name) for name in names}
    except _DAMAGE as error:
        raise InputError(
            f"It cannot be read as an .npz file ({error}). Write one with numpy.savez."
        ) from error


def _read_array(file: NpzFile, name: str) -> np.ndarray:
    try:
        return np.asarray(file[name])
    except ValueError as error:
        raise InputError(
            f"{name} is not a plain array ({error}). Python objects are never loaded: "
            "save it as numbers, or as text with .astype(str)."
        ) from error


def _checked_features(arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
    features = arrays[name]
    if features.ndim != 2 or not features.size or not np.can_cast(features.dtype, np.float64):
        raise InputError(
            f"{name} must be real numbers of shape (photos, width), with at least one photo, "
            f"not {features.dtype} of shape {features.shape}."
        )
    return features


def _numbered(arrays: dict[str, np.ndarray], kind: str) -> np.ndarray:
    """One number for each query photo and then each gallery photo; equal labels share theirs."""
    query, gallery = (_checked_labels(arrays, side, kind) for side in SIDES)
    if isinstance(query[0], str) != isinstance(gallery[0], str):
        raise InputError(
            f"query_{kind} and gallery_{kind} must both be numbers or both be text, "
            f"not {query[0]!r} and {gallery[0]!r}."
        )
    # Python compares integers of any size exactly; NumPy would mix int64 and uint64 as floats.
    numbers: dict[str | float, int] = {}
    return np.array([numbers.setdefault(x, len(numbers)) for x in query + gallery], np.int32)


def _checked_labels(arrays: dict[str, np.ndarray], side: str, kind: str) -> list[str | float]:
    name, photos = f"{side}_{kind}", len(arrays[f"{side}_features"])
    labels = arrays[name]
    if (
        labels.shape not in [(photos,), (photos, 1), (1, photos)]
        or labels.dtype.kind not in "biufSU"
    ):
        raise InputError(
            f"{name} must hold one number or text for each of the {photos:,} rows of "
            f"{side}_features, not {labels.dtype} of shape {labels.shape}."
        )
    if labels.dtype.kind == "S":
        labels = np.strings.decode(labels, "utf-8", "surrogateescape")
    if labels.dtype.kind == "f":
        exact = np.abs(labels) < 2 ** (np.finfo(labels.dtype).nmant + 1)
        if not exact.all():
            raise InputError(
                f"{name} holds {labels[~exact][0]}, which is missing or too large for "
                f"{labels.dtype} to tell apart. Give every photo a label, as an integer or text."
            )
    return labels.ravel().tolist()
