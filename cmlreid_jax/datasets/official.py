"""The published sizes of the known data sets, in each one's headline setting."""

from cmlreid_jax.datasets.listing import SPLITS
from cmlreid_jax.datasets.table import Dataset

Counts = dict[str, dict[str, int]]

# (images, people) of train, query and gallery. Distractors are images, but not people.
_SIZES = {
    "market1501": ((12_936, 751), (3_368, 750), (15_913, 750)),
    "msmt17": ((30_248, 1_041), (11_659, 3_060), (82_161, 3_060)),
    "ltcc": ((9_576, 77), (493, 75), (7_050, 75)),
    "prcc": ((17_896, 150), (3_543, 71), (3_384, 71)),
    "vc-clothes": ((9_449, 256), (510, 256), (4_528, 256)),
    "celeb-reid-light": ((9_021, 490), (887, 100), (934, 100)),
    "celeb-reid": ((20_208, 632), (2_972, 420), (11_006, 420)),
    "cuhk01": ((1_940, 485), (972, 486), (972, 486)),
    "cuhk02": ((6_308, 1_577), (478, 239), (478, 239)),
    "grid": ((250, 125), (125, 125), (900, 125)),
    "sensereid": ((0, 0), (1_040, 522), (3_388, 1_717)),
    "prid2011": ((200, 100), (100, 100), (649, 649)),
    "viper": ((632, 316), (316, 316), (316, 316)),
}


def official_counts(dataset: Dataset) -> Counts | None:
    if not dataset.known or dataset.name not in _SIZES:
        return None
    return {
        split: {"images": images, "people": people}
        for split, (images, people) in zip(SPLITS, _SIZES[dataset.name], strict=True)
    }
