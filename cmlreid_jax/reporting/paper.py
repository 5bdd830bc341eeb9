"""The paper's experiments, and its published figures."""

from collections.abc import Sequence
from typing import Any, TypeVar

from cmlreid_jax.config.arguments import ABLATIONS, ORDERS
from cmlreid_jax.config.fields import check_value, parse_value

Item = TypeVar("Item")

SITES = tuple(ORDERS["1"].split())
SITE_STATES = ("SC", "CC", "SC", "CC")
METHODS = {
    "aka": "AKA",
    "sft": "SFT",
    "lwf": "LwF",
    "clip-reid": "CLIP-ReID",
    "cmlreid": "CMLReID",
}
EXTRA_METHODS = {"cmlreid-plus": "CMLReID-plus", "joint": "Joint"}
ORDER_METHODS = ("sft", "cmlreid")
ABLATION_LABELS = {
    "no-casp": "w/o CASP",
    "no-context": "w/o dynamic context encoder",
    "no-akfp": "w/o AKFP",
    "no-projection-loss": "w/o projection loss",
    "single-prototype": "Single prototype",
}
ABLATED: dict[str, tuple[str, Any]] = {
    name: (field, check_value(field, parse_value(field, text)))
    for name, (field, text) in ABLATIONS.items()
}
# A table's number: the name of what it varies, the field, and the values.
SENSITIVITIES = {
    "6": ("lambda", "akfp.projection_weight", (0.1, 0.3, 0.5, 0.7, 1.0)),
    "7": ("beta", "akfp.beta", (0.0001, 0.0005, 0.001, 0.005, 0.01)),
}

# By table and row label. A row's figures follow the order of the table's columns.
PUBLISHED: dict[str, dict[str, Sequence[float]]] = {
    "table-1": {
        "AKA": (56.0, 76.6, 5.7, 13.5, 5.3, 14.1, 33.1, 32.7, 30.7, 45.4, 19.4, 23.1, 25.1, 34.3),
        "SFT": (54.8, 76.3, 16.0, 34.2, 45.5, 72.0, 47.4, 47.0, 50.2, 74.2, 31.7, 40.6, 41.0, 57.4),
        "LwF": (62.8, 81.4, 17.1, 31.9, 53.3, 77.6, 47.5, 46.3, 58.1, 79.5, 32.3, 39.1, 45.2, 59.3),
        "CLIP-ReID": (
            61.0, 81.2, 16.8, 33.7, 44.5, 72.2, 47.3, 46.1, 52.8, 76.7, 32.1, 39.9, 42.5, 58.3,
        ),
        "CMLReID": (
            64.0, 82.5, 18.5, 33.0, 55.0, 78.5, 49.0, 48.0, 59.5, 80.5, 33.8, 40.5, 46.7, 60.5,
        ),
    },
    "table-2": {
        "Order 1": (41.0, 57.4, 46.7, 60.5),
        "Order 2": (40.5, 56.8, 46.2, 60.1),
        "Order 3": (40.8, 57.0, 46.5, 60.3),
        "Order 4": (39.9, 56.1, 45.8, 59.7),
        "Order 5": (41.2, 57.6, 46.9, 60.7),
        "Order 6": (40.1, 56.3, 46.0, 59.9),
    },
    "table-3": {
        "CMLReID": (59.5, 80.5, 33.8, 40.5, 46.7, 60.5),
        "w/o CASP": (54.2, 75.1, 28.1, 35.2, 41.1, 55.2),
        "w/o dynamic context encoder": (56.8, 77.9, 30.5, 37.1, 43.7, 57.5),
        "w/o AKFP": (55.0, 76.0, 29.5, 36.5, 42.2, 56.2),
        "w/o projection loss": (57.1, 78.8, 31.0, 37.8, 44.1, 58.3),
        "Single prototype": (58.0, 79.5, 32.2, 39.0, 45.1, 59.3),
    },
    "table-4": {"SC sites": (0.85, 0.15), "CC sites": (0.20, 0.80), "Ambiguous": (0.55, 0.45)},
    "table-5": {"Projected, intra-class": (0.12, 0.18), "Projected, inter-class": (0.78, 0.65)},
    "table-6": {
        "0.1": (44.5, 58.1),
        "0.3": (45.9, 59.5),
        "0.5": (46.7, 60.5),
        "0.7": (46.1, 60.0),
        "1": (45.2, 59.0),
    },
    "table-7": {
        "0.0001": (45.8, 59.4),
        "0.0005": (46.4, 60.1),
        "0.001": (46.7, 60.5),
        "0.005": (46.0, 59.8),
        "0.01": (44.9, 58.6),
    },
    "figure-3": {"Context encoder": (92.5, 88.0, 90.3)},
}  # fmt: skip


def six_orders(sites: Sequence[Item]) -> dict[str, tuple[Item, ...]]:
    """Table 2's orders of four `sites` that stand for Market-1501, LTCC, MSMT17 and PRCC."""
    return {
        number: tuple(sites[SITES.index(name)] for name in names.split())
        for number, names in ORDERS.items()
    }
