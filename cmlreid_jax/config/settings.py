"""Every setting of a run. The defaults are the paper's; docs/config.md describes each field."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cmlreid_jax.clip.architecture import ARCHITECTURES, Architecture
from cmlreid_jax.clip.hub import DEFAULT_WEIGHTS

Precision = Literal["auto", "bfloat16", "float32"]


def site_names(listed: str) -> list[str]:
    """The names in `data.order` or `data.unseen`."""
    return listed.replace(",", " ").split()


def bounded(default: Any, low: float, high: float = float("inf")) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Model:
    architecture: Literal["ViT-B-16", "tiny"] = "ViT-B-16"
    weights: str = DEFAULT_WEIGHTS
    height: int = bounded(256, 16, 1024)
    width: int = bounded(128, 16, 1024)
    precision: Precision = "auto"

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def shapes(self) -> Architecture:
        return ARCHITECTURES[self.architecture]


@dataclass(frozen=True)
class Data:
    root: str = "data"
    order: str = ""
    unseen: str = ""
    max_train_people: int = bounded(0, 0)
    cache_gigabytes: float = bounded(4.0, 0)


@dataclass(frozen=True)
class BatchShape:
    people: int = bounded(16, 2, 1024)
    images: int = bounded(4, 2, 64)

    @property
    def size(self) -> int:
        return self.people * self.images


@dataclass(frozen=True)
class Augmentation:
    flip: float = bounded(0.5, 0, 1)
    padding: int = bounded(10, 0, 128)
    erasing: float = bounded(0.5, 0, 1)


@dataclass(frozen=True)
class Schedule:
    epochs: float = bounded(60.0, 0)
    epoch_of: Literal["images", "people"] = "images"
    min_steps: int = bounded(1, 1)
    max_steps: int = bounded(0, 0)
    rate: float = bounded(5e-6, 0)
    warmup: float = bounded(1 / 6, 0, 1)
    decay: Literal["steps", "cosine"] = "steps"


@dataclass(frozen=True)
class Encoder:
    schedule: Schedule = Schedule()
    head_rate: float = bounded(3.5e-4, 0)
    frozen_blocks: int = bounded(0, 0)
    label_smoothing: float = bounded(0.1, 0, 1)
    triplet_margin: float = bounded(0.3, 0)


@dataclass(frozen=True)
class Casp:
    schedule: Schedule = Schedule(epochs=120.0, rate=3.5e-4, warmup=0.0, decay="cosine")
    enabled: bool = True
    dynamic_context: bool = True
    phrase: str = "a photo of a person"
    context_width: int = bounded(64, 4, 4096)
    modulation_tokens: int = bounded(4, 1, 32)
    temperature: float = bounded(0.07, 1e-4)


@dataclass(frozen=True)
class Akfp:
    enabled: bool = True
    projection_weight: float = bounded(0.5, 0)
    beta: float = bounded(0.001, 0, 1)
    beta_decay: float = bounded(1.0, 0, 1)
    single_prototype: bool = False
    statistics_momentum: float = bounded(0.1, 0, 1)
    rounds: int = bounded(1, 1, 100)


@dataclass(frozen=True)
class Retention:
    """cmlreid-plus's switches, which any method can use. None leaves it to the method."""

    fusion: float | None = bounded(None, 0, 1)
    fusion_by_state: bool | None = None
    whitening: float | None = bounded(None, 0, 100)
    whitened_loss: bool | None = None
    contrast: bool | None = None
    varied_views: bool | None = None
    whole_photos: bool | None = None
    alarm_margin: float = bounded(2.0, 0, 100)


@dataclass(frozen=True)
class Checkpoints:
    every_steps: int = bounded(0, 0)
    every_minutes: float = bounded(10.0, 0)


@dataclass(frozen=True)
class Settings:
    method: str = "cmlreid"
    seed: int = bounded(0, 0, 2**31 - 1)
    weight_decay: float = bounded(1e-4, 0)
    shard_parameters: bool = False
    model: Model = Model()
    data: Data = Data()
    batch: BatchShape = BatchShape()
    augmentation: Augmentation = Augmentation()
    encoder: Encoder = Encoder()
    casp: Casp = Casp()
    akfp: Akfp = Akfp()
    retention: Retention = Retention()
    checkpoints: Checkpoints = Checkpoints()
