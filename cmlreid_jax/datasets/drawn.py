"""Sites of drawn pedestrians, so that the demo and the tests need no photo of anyone."""

import colorsys
import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageDraw

from cmlreid_jax.datasets.table import State
from cmlreid_jax.files import replacing, write_text

WIDTH, HEIGHT = 64, 128
SUPERSAMPLING = 3
CAMERAS = 4

Colour = tuple[int, int, int]
Point = tuple[float, float]
Range = tuple[float, float]
Option = TypeVar("Option")


@dataclass(frozen=True)
class Site:
    name: str
    state: State
    wall: Colour
    floor: Colour
    light: tuple[float, float, float]


LEARNED_SITES = (
    Site("street", "SC", (176, 140, 120), (125, 125, 130), (1.04, 1.0, 0.94)),
    Site("office", "CC", (196, 204, 212), (110, 122, 146), (0.94, 1.0, 1.05)),
    Site("park", "SC", (104, 148, 92), (178, 160, 122), (1.0, 1.05, 0.92)),
    Site("station", "CC", (140, 128, 110), (96, 92, 92), (1.0, 0.9, 0.78)),
)
UNSEEN_SITES = (
    Site("harbour", "SC", (128, 168, 198), (146, 128, 106), (0.9, 0.97, 1.04)),
    Site("mall", "CC", (214, 186, 184), (196, 190, 178), (1.05, 0.98, 1.0)),
)

SKINS = ((252, 222, 196), (232, 184, 142), (194, 138, 92), (142, 92, 58), (88, 56, 40))
HAIR_COLOURS = (
    (24, 20, 22),
    (104, 62, 30),
    (238, 204, 104),
    (206, 84, 28),
    (226, 226, 230),
    (52, 92, 200),
    (216, 84, 160),
)
HAIR_STYLES = ("short", "long", "curly", "bun", "bob")
BAGS = ("none", "satchel", "case", "backpack")
PATTERNS = ("plain", "stripes", "jacket", "badge")
INK = (28, 26, 30)


@dataclass(frozen=True)
class Person:
    """What stays the same in every photo of someone. Widths are in hundredths of their height."""

    skin: Colour
    hair: Colour
    hair_style: str
    beard: bool
    glasses: bool
    height: float  # in pixels
    shoulders: float  # half the width, as are the hips
    hips: float
    stance: float
    reach: float
    shoes: Colour
    bag: str
    bag_colour: Colour


@dataclass(frozen=True)
class Outfit:
    top: Colour
    trim: Colour
    pattern: str
    long_sleeves: bool
    trousers: Colour
    shorts: bool


def draw_sites(
    folder: Path, *, train_people: int, test_people: int, seed: int = 0
) -> tuple[list[Path], list[Path]]:
    """Draws one manifest folder per site, and returns the sites to learn and the unseen ones.

    A training person has four photos, a test person one query and two gallery photos. The same
    arguments always give the same files.
    """
    for number, site in enumerate(LEARNED_SITES + UNSEEN_SITES):
        to_train = train_people if site in LEARNED_SITES else 0
        _draw_site(folder / site.name, site, to_train, test_people, (seed, number))
    return (
        [folder / site.name for site in LEARNED_SITES],
        [folder / site.name for site in UNSEEN_SITES],
    )


def _draw_site(
    folder: Path, site: Site, train_people: int, test_people: int, seed: tuple[int, int]
) -> None:
    manifest = io.StringIO()
    rows = csv.writer(manifest, lineterminator="\n")
    rows.writerow(["path", "person", "camera", "outfit", "split"])
    gains = site.light * np.random.default_rng(seed).uniform(0.88, 1.1, (CAMERAS, 3))
    for number in range(1, test_people + train_people + 1):
        random = np.random.default_rng([*seed, number])
        name, person = f"{site.name}-{number:03d}", _invent_person(random)
        splits = ["query", "gallery", "gallery"] if number <= test_people else ["train"] * CAMERAS
        outfits = [_invent_outfit(random) for _ in splits]
        for shot, camera in enumerate(random.permutation(CAMERAS)[: len(splits)]):
            split, outfit = splits[shot], shot if site.state == "CC" else 0
            path = f"{split}/{name}_{shot + 1}.png"
            photo = _photograph(site, gains[camera], person, outfits[outfit], random)
            with replacing(folder / path) as scratch:
                photo.save(scratch, compress_level=1)
            rows.writerow([path, name, camera + 1, outfit + 1, split])
    write_text(folder / "manifest.csv", manifest.getvalue())


def _pick(random: np.random.Generator, options: Sequence[Option]) -> Option:
    return options[int(random.integers(len(options)))]


def _colour(random: np.random.Generator, saturation: Range, value: Range) -> Colour:
    rgb = colorsys.hsv_to_rgb(random.random(), random.uniform(*saturation), random.uniform(*value))
    return _shade(rgb, 255)


def _shade(colour: Sequence[float], gain: float | np.ndarray) -> Colour:
    red, green, blue = (min(255, int(channel)) for channel in np.multiply(colour, gain))
    return red, green, blue


def _invent_person(random: np.random.Generator) -> Person:
    build = random.uniform(8, 14)
    return Person(
        skin=_pick(random, SKINS),
        hair=_pick(random, HAIR_COLOURS),
        hair_style=_pick(random, HAIR_STYLES),
        beard=random.random() < 0.25,
        glasses=random.random() < 0.3,
        height=random.uniform(100, 114),
        shoulders=build + random.uniform(0, 2),
        hips=build + random.uniform(-1.5, 0.5),
        stance=random.uniform(0, 7),
        reach=random.uniform(2, 7),
        shoes=_colour(random, (0.6, 1), (0.6, 1)),
        bag=_pick(random, BAGS),
        bag_colour=_colour(random, (0.6, 1), (0.5, 1)),
    )


def _invent_outfit(random: np.random.Generator) -> Outfit:
    return Outfit(
        top=_colour(random, (0.1, 0.7), (0.35, 0.95)),
        trim=_colour(random, (0, 0.4), (0.3, 1)),
        pattern=_pick(random, PATTERNS),
        long_sleeves=random.random() < 0.5,
        trousers=_colour(random, (0.05, 0.5), (0.2, 0.65)),
        shorts=random.random() < 0.25,
    )


class _Pen:
    """Draws on the supersampled canvas, in coordinates that it scales and shifts."""

    def __init__(self, canvas: Image.Image, origin: Point = (0, 0), scale: Point = (1, 1)) -> None:
        self.draw, self.origin, self.scale = ImageDraw.Draw(canvas), origin, scale

    def polygon(self, colour: Colour, *points: Point) -> None:
        self.draw.polygon([self._place(point) for point in points], colour)

    def box(self, colour: Colour, left: float, top: float, right: float, bottom: float) -> None:
        self.polygon(colour, (left, top), (right, top), (right, bottom), (left, bottom))

    def oval(self, colour: Colour, centre: Point, across: float, down: float) -> None:
        x, y = self._place(centre)
        across, down = (radius * self.scale[1] * SUPERSAMPLING for radius in (across, down))
        self.draw.ellipse((x - across, y - down, x + across, y + down), colour)

    def stroke(self, colour: Colour, width: float, *points: Point) -> None:
        thickness = round(width * self.scale[1] * SUPERSAMPLING)
        self.draw.line([self._place(point) for point in points], colour, thickness)
        for point in points:
            self.oval(colour, point, width / 2 - 0.15, width / 2 - 0.15)

    def _place(self, point: Point) -> Point:
        return (
            (self.origin[0] + point[0] * self.scale[0]) * SUPERSAMPLING,
            (self.origin[1] + point[1] * self.scale[1]) * SUPERSAMPLING,
        )


def _photograph(
    site: Site, gain: np.ndarray, person: Person, outfit: Outfit, random: np.random.Generator
) -> Image.Image:
    canvas = Image.new("RGB", (WIDTH * SUPERSAMPLING, HEIGHT * SUPERSAMPLING), site.wall)
    _draw_scene(_Pen(canvas), site, random)

    # The figure is 100 units tall, with the middle of its crown at the origin.
    zoom = random.uniform(0.9, 1.04) * person.height / 100
    crown = (WIDTH / 2 + random.uniform(-5, 5), random.uniform(120, 126) - 100 * zoom)
    pen = _Pen(canvas, crown, (_pick(random, (-zoom, zoom)), zoom))
    pen.oval(_shade(site.floor, 0.7), (0, 99), person.hips + 9, 3)
    _draw_behind(pen, person)
    _draw_legs(pen, person, outfit, person.stance + random.uniform(-1, 1))
    _draw_torso(pen, person, outfit)
    _draw_arms_and_bag(pen, person, outfit, person.reach + random.uniform(-1, 1))
    _draw_head(pen, person)

    pixels = np.asarray(canvas.reduce(SUPERSAMPLING)) * gain * random.uniform(0.85, 1.1)
    pixels += random.normal(0, 2.5, (HEIGHT, WIDTH, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _draw_scene(pen: _Pen, site: Site, random: np.random.Generator) -> None:
    horizon = random.uniform(62, 96)
    for _ in range(random.integers(3, 7)):
        colour = _shade(site.wall, random.uniform(0.55, 1.25) * random.uniform(0.88, 1.12, 3))
        x, y = random.uniform(0, WIDTH), random.uniform(0, horizon)
        across, down = random.uniform(5, 18, 2)
        match _pick(random, ("window", "door", "tree", "post")):
            case "window":
                pen.box(_shade(colour, 0.7), x - across, y - down, x + across, y + down)
                pen.box(colour, x - across + 2, y - down + 2, x + across - 2, y + down - 2)
            case "door":
                pen.box(colour, x - across, y / 2, x + across, horizon)
            case "tree":
                pen.box(_shade(colour, 0.6), x - 1.5, y, x + 1.5, horizon)
                pen.oval(colour, (x, y), across, down)
            case "post":
                pen.box(colour, x - 2, 0, x + 2, horizon)
    pen.box(site.floor, 0, horizon, WIDTH, HEIGHT)
    slope = random.uniform(-8, 8)
    for y in np.arange(horizon + 8, HEIGHT + 8, random.uniform(9, 18)):
        pen.stroke(_shade(site.floor, 0.85), 1, (0, y - slope), (WIDTH, y + slope))


def _draw_behind(pen: _Pen, person: Person) -> None:
    if person.bag == "backpack":
        x = person.shoulders + 2
        pen.stroke(person.bag_colour, 15, (x, 29), (x, 42))
    match person.hair_style:
        case "long":
            pen.stroke(person.hair, 22, (0, 10), (0, 24))
        case "curly":
            for angle in np.linspace(-0.5, np.pi + 0.5, 8):
                pen.oval(person.hair, (9 * np.cos(angle), 9 - 8 * np.sin(angle)), 4.5, 4.5)
        case "bun":
            pen.oval(person.hair, (0, -1.5), 5, 4.5)
        case "bob":
            pen.oval(person.hair, (0, 9), 11.5, 10)
            pen.box(person.hair, -11.5, 9, 11.5, 19)


def _draw_legs(pen: _Pen, person: Person, outfit: Outfit, stance: float) -> None:
    x, width = person.hips / 2, person.hips * 0.85
    for side in (-1, 1):
        hip, knee = (side * x, 57), (side * (x + stance * 0.6), 74)
        ankle = (side * (x + stance), 93)
        trousers = _shade(outfit.trousers, 1 + side * 0.06)
        pen.stroke(person.skin if outfit.shorts else trousers, width * 0.8, knee, ankle)
        pen.stroke(trousers, width, hip, knee)
        pen.stroke(person.shoes, 7.5, (ankle[0], 91), (ankle[0], 96), (ankle[0] + side * 4, 96.5))


def _draw_torso(pen: _Pen, person: Person, outfit: Outfit) -> None:
    top, hips = person.shoulders, person.hips
    pen.polygon(outfit.top, (-top, 24), (-4, 21), (4, 21), (top, 24), (hips, 57), (-hips, 57))
    match outfit.pattern:
        case "stripes":
            for y in range(29, 54, 7):
                half = top + (hips - top) * (y - 23) / 33
                pen.box(outfit.trim, -half, y, half, y + 2.5)
        case "jacket":
            pen.polygon(outfit.trim, (-4, 21), (4, 21), (2.5, 57), (-2.5, 57))
        case "badge":
            pen.oval(outfit.trim, (0, 36), 4.5, 4.5)


def _draw_arms_and_bag(pen: _Pen, person: Person, outfit: Outfit, reach: float) -> None:
    x, width = person.shoulders, 2.5 + person.shoulders / 4
    sleeve = _shade(outfit.top, 0.88)
    for side in (-1, 1):
        elbow, hand = (side * (x + reach * 0.8), 40), (side * (x + reach), 56)
        pen.stroke(sleeve if outfit.long_sleeves else person.skin, width * 0.85, elbow, hand)
        pen.stroke(sleeve, width, (side * (x - 0.5), 26.5), elbow)
        pen.oval(person.skin, (hand[0], 57), 3, 3.5)
    colour = person.bag_colour
    match person.bag:
        case "satchel":
            pen.stroke(colour, 2.5, (3 - x, 23.5), (person.hips - 2, 50))
            pen.box(colour, person.hips - 9, 48, person.hips + 6, 62)
            pen.box(_shade(colour, 0.75), person.hips - 9, 48, person.hips + 6, 52)
        case "case":
            x += reach
            pen.stroke(_shade(colour, 0.6), 1.2, (x - 3, 64), (x, 58), (x + 3, 64))
            pen.box(colour, x - 7, 63, x + 7, 79)
        case "backpack":
            for side in (-1, 1):
                pen.stroke(colour, 3, (side * (x - 4), 23.5), (side * (x - 3.5), 42))


def _draw_head(pen: _Pen, person: Person) -> None:
    pen.stroke(_shade(person.skin, 0.88), 6.5, (0, 18), (0, 22))
    pen.oval(person.hair, (0, 8), 9.2, 8.5)
    pen.oval(person.skin, (0, 12), 7.5, 8.5)
    pen.oval(person.hair, (-1, 4), 7, 3.4)
    if person.beard:
        pen.oval(person.hair, (0, 18.5), 6, 4)
    pen.stroke(_shade(person.skin, np.array([0.75, 0.5, 0.5])), 1, (-1.5, 17), (1.5, 17))
    for side in (-1, 1):
        across, down = (2.8, 2.1) if person.glasses else (1, 1.1)
        pen.oval(INK, (side * 3.2, 11.5), across, down)
