"""CLIP's shapes and pixel statistics, as data."""

from dataclasses import dataclass

PIXEL_MEAN = (0.48145466, 0.4578275, 0.40821073)
PIXEL_STD = (0.26862954, 0.26130258, 0.27577711)
LAYER_NORM_EPSILON = 1e-5  # Flax's default is 1e-6.
QUICK_GELU_SLOPE = 1.702


@dataclass(frozen=True)
class Tower:
    width: int
    layers: int
    heads: int


@dataclass(frozen=True)
class Architecture:
    image: Tower
    text: Tower
    embedding: int
    patch: int = 16
    pretrained_grid: int = 14
    context: int = 77
    vocabulary: int = 49408


ARCHITECTURES = {
    "ViT-B-16": Architecture(image=Tower(768, 12, 12), text=Tower(512, 12, 8), embedding=512),
    "tiny": Architecture(image=Tower(32, 2, 2), text=Tower(32, 1, 2), embedding=32, patch=8),
}
