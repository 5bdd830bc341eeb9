import numpy as np
import pytest
from PIL import Image

from cmlreid_jax.errors import InputError
from cmlreid_jax.pipeline import decoding
from cmlreid_jax.pipeline.decoding import Encoded, decode_photos

SIZE = (256, 128)


@pytest.fixture
def photos(drawn_sites):
    """Enough for a helper, half as paths and half as bytes; and their pixels."""
    paths = sorted(p for p in drawn_sites[0][0].rglob("*") if p.suffix in (".png", ".jpg"))[:48]
    sources = [Encoded(str(p), p.read_bytes() if n % 2 else None) for n, p in enumerate(paths)]
    return sources, np.stack([Image.open(p).resize(SIZE[::-1], Image.BICUBIC) for p in paths])


def test_a_helper_gives_pillows_pixels_wherever_the_caller_has_moved(photos, monkeypatch):
    sources, expected = photos
    monkeypatch.setattr(decoding, "decode_photo", None)  # Only a helper can decode now.
    np.testing.assert_array_equal(decode_photos(sources, SIZE), expected)
    monkeypatch.chdir("/")
    relative = [source._replace(name=source.name.lstrip("/")) for source in sources]
    np.testing.assert_array_equal(decode_photos(relative, SIZE), expected)


def test_a_bad_photo_is_named_and_spoils_no_later_batch(photos):
    sources, expected = photos
    with pytest.raises(InputError, match="the last one is not a usable image"):
        decode_photos([*sources, Encoded("the last one", b"text")], SIZE)
    np.testing.assert_array_equal(decode_photos(sources, SIZE), expected)


def test_a_helpers_death_loses_nothing(photos):
    sources, expected = photos
    decode_photos(sources, SIZE)
    for _ in range(decoding._idle.qsize()):
        helper = decoding._idle.get()
        helper.process.kill()
        decoding._idle.put(helper)
    np.testing.assert_array_equal(decode_photos(sources, SIZE), expected)
