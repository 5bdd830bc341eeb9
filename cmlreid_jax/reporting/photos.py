"""A data set's photo, for a page."""

import io

from PIL import Image

from cmlreid_jax.datasets.table import Dataset
from cmlreid_jax.pipeline.decoding import dataset_photo, decode_photo
from cmlreid_jax.reporting.pages import data_uri


def photo_uri(dataset: Dataset, row: int, size: tuple[int, int]) -> str:
    """The pixels alone, at one size: a file's name or metadata may name its person."""
    encoded = io.BytesIO()
    Image.fromarray(decode_photo(dataset_photo(dataset, row), size)).save(
        encoded, "JPEG", quality=88
    )
    return data_uri(encoded.getvalue(), "image/jpeg")
