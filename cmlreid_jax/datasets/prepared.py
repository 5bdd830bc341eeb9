"""A data set packed as TFDS ArrayRecord files, with its table beside them. Needs no TensorFlow."""

import io
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cmlreid_jax.datasets.reading import map_rows
from cmlreid_jax.datasets.table import Dataset, Labels, Trial
from cmlreid_jax.errors import InputError
from cmlreid_jax.files import read_document, write_document

DESCRIPTION = "cmlreid-data.json"
TABLE = "cmlreid-table.json"
FORMAT_VERSION = 1

_DESCRIBED = ("name", "release", "protocol", "known", "state")


def require_free(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists. Remove it, or choose another folder.")


def write_prepared(dataset: Dataset, out: Path) -> None:
    """`out` appears whole or not at all. It is what `tfds.builder_from_directory` takes."""
    require_free(out)
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        built = _write_records(dataset, Path(scratch))
        write_document(built / TABLE, _table(dataset), FORMAT_VERSION)
        description = {field: getattr(dataset, field) for field in _DESCRIBED}
        write_document(built / DESCRIPTION, description, FORMAT_VERSION)
        built.replace(out)


def known_name(folder: Path) -> str | None:
    description = read_document(folder / DESCRIPTION, FORMAT_VERSION)
    return description.get("name") if description.get("known") else None


def read_prepared(folder: Path) -> Dataset:
    description = read_document(folder / DESCRIPTION, FORMAT_VERSION)
    table = read_document(folder / TABLE, FORMAT_VERSION)
    try:
        paths, train = tuple(table["paths"]), np.array(table["train"], np.int64)
        return Dataset(
            **{field: description[field] for field in _DESCRIBED},
            paths=paths,
            person_names=tuple(table["person_names"]),
            labels=Labels(**{k: np.array(v, np.int32) for k, v in table["labels"].items()}),
            train=train,
            settings={key: tuple(map(_trial, trials)) for key, trials in table["settings"].items()},
            read=_Records(folder.absolute(), paths, train).read,
            source=str(folder),
            remarks=tuple(table["remarks"]),
            unscorable=table["unscorable"] and _trial(table["unscorable"]),
        )
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _damaged(folder, error) from error


def _damaged(folder: Path, error: Exception) -> InputError:
    return InputError(
        f"{folder} is damaged or incomplete ({error}). Copy it again, or run prepare-data again."
    )


def _plain(trial: Trial) -> dict[str, Any]:
    return {"query": trial.query.tolist(), "gallery": trial.gallery.tolist(), "rule": trial.rule}


def _trial(plain: dict[str, Any]) -> Trial:
    query, gallery = (np.array(plain[side], np.int64) for side in ("query", "gallery"))
    return Trial(query, gallery, plain["rule"])


def _table(dataset: Dataset) -> dict[str, Any]:
    return {
        "paths": dataset.paths,
        "person_names": dataset.person_names,
        "labels": {key: values.tolist() for key, values in asdict(dataset.labels).items()},
        "train": dataset.train.tolist(),
        "settings": {key: list(map(_plain, trials)) for key, trials in dataset.settings.items()},
        "remarks": dataset.remarks,
        "unscorable": dataset.unscorable and _plain(dataset.unscorable),
    }


def _tfds_splits(size: int, train: np.ndarray) -> dict[str, np.ndarray]:
    """Training photos have files of their own, which can be deleted once the site is learnt."""
    return {"train": np.sort(train), "test": np.setdiff1d(np.arange(size), train)}


def _offline_tfds() -> Any:
    import tensorflow_datasets as tfds

    # Left alone, TFDS may look for data sets in Google's bucket and in its community index.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
    return tfds


def _write_records(dataset: Dataset, data_dir: Path) -> Path:
    tfds = _offline_tfds()
    splits = _tfds_splits(len(dataset.paths), dataset.train)

    class People(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore
        name = "people"
        VERSION = tfds.core.Version(f"{FORMAT_VERSION}.0.0")

        def _info(self) -> Any:
            features = {
                "image": tfds.features.Image(),
                "path": tfds.features.Text(),
                **dict.fromkeys(("person", "camera", "outfit"), np.int32),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                description=f"{dataset.name}. {dataset.protocol}",
                features=tfds.features.FeaturesDict(features),
                disable_shuffling=True,
            )

        def _split_generators(self, _: Any) -> dict[str, Any]:
            return {key: self._generate_examples(rows) for key, rows in splits.items() if len(rows)}

        def _generate_examples(self, rows: np.ndarray) -> Iterator[tuple[int, dict[str, Any]]]:
            images = map_rows(dataset.read, rows, f"Packing {dataset.name}")
            for place, (row, image) in enumerate(zip(rows, images, strict=True)):
                record = {
                    "image": image,
                    "path": os.fsencode(dataset.paths[row]),
                    "person": dataset.labels.people[row],
                    "camera": dataset.labels.cameras[row],
                    "outfit": dataset.labels.outfits[row],
                }
                yield place, record

    tfds.disable_progress_bar()
    builder = People(data_dir=data_dir, file_format="array_record")
    with redirect_stdout(io.StringIO()):  # TFDS announces a download, and the scratch folder
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return Path(builder.data_dir)


class _Records:
    """Opens each TFDS split on its first read, so that listing needs neither TFDS nor the files."""

    def __init__(self, folder: Path, paths: tuple[str, ...], train: np.ndarray) -> None:
        self._folder, self._paths = folder, paths
        self._in_train = np.isin(np.arange(len(paths)), train)
        self._place = np.empty(len(paths), np.int64)
        for rows in _tfds_splits(len(paths), train).values():
            self._place[rows] = np.arange(len(rows))
        self._sources: dict[str, Any] = {}
        self._lock = threading.Lock()

    def read(self, row: int) -> bytes:
        try:
            source = self._source("train" if self._in_train[row] else "test")
            record = source[self._place[row]]
            if record["path"] != os.fsencode(self._paths[row]):
                raise ValueError("its records do not match its table")
            return record["image"]
        except Exception as error:  # TFDS, protobuf and ArrayRecord each raise their own kinds
            raise _damaged(self._folder, error) from error

    def _source(self, split: str) -> Any:
        with self._lock:
            if split not in self._sources:
                tfds = _offline_tfds()
                self._sources[split] = tfds.builder_from_directory(self._folder).as_data_source(
                    split, decoders={"image": tfds.decode.SkipDecoding()}
                )
            return self._sources[split]
