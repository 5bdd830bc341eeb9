"""The published data sets: how each is recognised and read, and its official size."""

from collections.abc import Callable
from typing import NamedTuple

from cmlreid_jax.datasets import large_sets as large
from cmlreid_jax.datasets import two_view_sets as two_view
from cmlreid_jax.datasets.folder import Folder
from cmlreid_jax.datasets.listing import SPLITS, Listing
from cmlreid_jax.datasets.table import Dataset, State

Counts = dict[str, dict[str, int]]


class KnownSet(NamedTuple):
    state: State
    recognises: Callable[[Folder], bool]  # from a sample of names, not a whole listing
    read: Callable[[Folder], Listing]
    # (images, people) of train, query and gallery in the headline setting.
    # Distractors are images, but not people.
    sizes: tuple[tuple[int, int], ...]


KNOWN_SETS = {
    "market1501": KnownSet(
        "SC",
        large.is_market1501,
        large.read_market1501,
        ((12_936, 751), (3_368, 750), (15_913, 750)),
    ),
    "msmt17": KnownSet(
        "SC",
        large.is_msmt17,
        large.read_msmt17,
        ((30_248, 1_041), (11_659, 3_060), (82_161, 3_060)),
    ),
    "ltcc": KnownSet("CC", large.is_ltcc, large.read_ltcc, ((9_576, 77), (493, 75), (7_050, 75))),
    "prcc": KnownSet(
        "CC", large.is_prcc, large.read_prcc, ((17_896, 150), (3_543, 71), (3_384, 71))
    ),
    "vc-clothes": KnownSet(
        "CC", large.is_vc_clothes, large.read_vc_clothes, ((9_449, 256), (510, 255), (4_528, 255))
    ),
    "celeb-reid-light": KnownSet(
        "CC",
        large.is_celeb_reid_light,
        large.read_celeb_reid,
        ((9_021, 490), (887, 100), (934, 100)),
    ),
    "celeb-reid": KnownSet(
        "CC",
        large.is_celeb_reid,
        large.read_celeb_reid,
        ((20_208, 632), (2_972, 420), (11_006, 420)),
    ),
    "sensereid": KnownSet(
        "SC", large.is_sensereid, large.read_sensereid, ((0, 0), (1_040, 522), (3_388, 1_717))
    ),
    "cuhk01": KnownSet(
        "SC", two_view.is_cuhk01, two_view.read_cuhk01, ((1_940, 485), (972, 486), (972, 486))
    ),
    "cuhk02": KnownSet(
        "SC", two_view.is_cuhk02, two_view.read_cuhk02, ((6_308, 1_577), (478, 239), (478, 239))
    ),
    "grid": KnownSet(
        "SC", two_view.is_grid, two_view.read_grid, ((250, 125), (125, 125), (900, 125))
    ),
    "prid2011": KnownSet(
        "SC", two_view.is_prid2011, two_view.read_prid2011, ((200, 100), (100, 100), (649, 649))
    ),
    "viper": KnownSet(
        "SC", two_view.is_viper, two_view.read_viper, ((632, 316), (316, 316), (316, 316))
    ),
}


def known_name(top: Folder) -> str | None:
    return next((name for name, known in KNOWN_SETS.items() if known.recognises(top)), None)


def official_counts(dataset: Dataset) -> Counts | None:
    if not dataset.known or dataset.name not in KNOWN_SETS:
        return None
    return {
        split: {"images": images, "people": people}
        for split, (images, people) in zip(SPLITS, KNOWN_SETS[dataset.name].sizes, strict=True)
    }
