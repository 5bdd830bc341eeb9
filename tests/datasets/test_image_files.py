import io

import numpy as np
import pytest
from PIL import Image

from cmlreid_jax.datasets.images import list_images, open_image, read_file, to_pixels
from cmlreid_jax.errors import InputError

SIZE = (32, 16)
COLOUR = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)
GREY = COLOUR[..., 0]


def encoded(image, form, **options):
    buffer = io.BytesIO()
    image.save(buffer, form, **options)
    return buffer.getvalue()


def pixels(data):
    return to_pixels(open_image(data, "photo"), SIZE)


@pytest.mark.parametrize(
    ("image", "form", "expected"),
    [
        (Image.fromarray(GREY), "PNG", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY).convert("P"), "PNG", np.dstack([GREY] * 3)),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "PNG", np.dstack([GREY] * 3)),
        (Image.fromarray(np.dstack([COLOUR, GREY])), "PNG", COLOUR),
        (Image.fromarray(COLOUR).convert("CMYK"), "TIFF", COLOUR),
    ],
    ids=["grey", "palette", "16-bit", "RGBA", "CMYK"],
)
def test_every_mode_gives_the_same_rgb(image, form, expected):
    np.testing.assert_array_equal(pixels(encoded(image, form)), expected)


def test_a_cmyk_jpeg_is_not_inverted():
    image = Image.new("RGB", SIZE[::-1], (200, 30, 90)).convert("CMYK")
    assert np.abs(pixels(encoded(image, "JPEG")) - np.array([200, 30, 90])).max() <= 3


@pytest.mark.parametrize("form", ["PNG", "TIFF"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_undone_once(form, orientation, quarter_turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.rot90(COLOUR, quarter_turns))
    np.testing.assert_array_equal(pixels(encoded(stored, form, exif=exif)), COLOUR)


@pytest.mark.parametrize("thumbnail", [False, True])
@pytest.mark.parametrize("form", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
def test_a_file_cut_short_is_named(form, thumbnail):
    whole = encoded(Image.fromarray(COLOUR), form)
    for length in (0, 10, len(whole) // 2, len(whole) - 60):
        with pytest.raises(InputError, match=r"^cut\.img is not a usable image"):
            open_image(whole[:length], "cut.img", thumbnail=thumbnail)


def test_too_many_pixels_are_refused_with_the_limit():
    with pytest.raises(InputError, match=r"big\.png.*8001 x 8000 is over 64,000,000"):
        open_image(encoded(Image.new("1", (8001, 8000)), "PNG"), "big.png")


def test_other_formats_are_refused_whatever_their_name():
    with pytest.raises(InputError, match="none of JPEG"):
        open_image(encoded(Image.fromarray(COLOUR), "PPM"), "photo.jpg")


def test_only_plain_files_are_read(tmp_path):
    with pytest.raises(InputError, match="not a plain file"):
        read_file(tmp_path)


def test_listing_skips_clutter_and_follows_links_without_looping(tmp_path):
    for name in ("in/b/2.JPG", "in/a.png", "in/._a.png", "in/__MACOSX/a.png", "in/x.db", "o/c.bmp"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "in/linked").symlink_to(tmp_path / "o")
    (tmp_path / "in/b/loop").symlink_to(tmp_path / "in")
    assert list_images(tmp_path / "in") == ["a.png", "b/2.JPG", "linked/c.bmp"]
