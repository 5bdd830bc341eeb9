"""Search results as one picture: each query, and its matches in a row beside it."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from cmlreid_jax.errors import InputError
from cmlreid_jax.files import replacing
from cmlreid_jax.pipeline.decoding import decode_photo
from cmlreid_jax.serving.destination import require_writable
from cmlreid_jax.serving.matches import Match
from cmlreid_jax.serving.photos import source_of

MAX_QUERIES, MAX_MATCHES = 100, 50
_HEIGHT, _WIDTH, _GAP, _CAPTION = 192, 96, 8, 24
_QUERY_GAP = 24


def check_picture(path: Path, queries: int, k: int) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"The picture {path} must end in .png or .jpg.")
    if queries > MAX_QUERIES or k > MAX_MATCHES:
        raise InputError(
            f"A picture shows up to {MAX_QUERIES} queries with {MAX_MATCHES} matches each, not "
            f"{queries:,} with {k:,}. Ask for fewer, or use --json."
        )
    require_writable(path)


def write_picture(path: Path, queries: Sequence[Path], results: Sequence[Sequence[Match]]) -> None:
    shown = [*queries, *(Path(match.path) for matches in results for match in matches)]
    if path.resolve() in {photo.resolve() for photo in shown}:
        raise InputError(f"--picture would overwrite the photo {path}. Give a new file's name.")
    columns = 1 + max(1, *map(len, results))
    row_height = _HEIGHT + _CAPTION + _GAP
    size = _GAP + _QUERY_GAP + columns * (_WIDTH + _GAP), _GAP + len(queries) * row_height
    sheet = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)

    def tile(row: int, column: int, photo: Path | str | None, caption: str) -> None:
        left = _GAP + column * (_WIDTH + _GAP) + (_QUERY_GAP if column else 0)
        top, middle = _GAP + row * row_height, left + _WIDTH // 2
        if photo is not None and (thumbnail := _thumbnail(photo)):
            sheet.paste(thumbnail, (left, top))
        else:
            draw.rectangle((left, top, left + _WIDTH - 1, top + _HEIGHT - 1), "#e6e6e6")
            note = "no match" if photo is None else "file is gone"
            draw.text((middle, top + _HEIGHT // 2), note, "black", font, anchor="mm")
        draw.text((middle, top + _HEIGHT + _CAPTION // 2), caption, "black", font, anchor="mm")

    for row, (query, matches) in enumerate(zip(queries, results, strict=True)):
        tile(row, 0, query, f"query {row + 1}")
        for rank, match in enumerate(matches, 1):
            tile(row, rank, match.path, f"{rank}: {match.similarity:.4f}")
        if not matches:
            tile(row, 1, None, "")
    with replacing(path) as scratch:
        sheet.save(scratch)


def _thumbnail(photo: Path | str) -> Image.Image | None:
    """An index outlives its photos, and its answers stay good."""
    try:
        return Image.fromarray(decode_photo(source_of(photo, 0), (_HEIGHT, _WIDTH)))
    except InputError:
        return None
