"""PyTorch's side: CLIP-ReID, with what would slow it needlessly taken out.

eager: float32 weights under autocast, SDPA attention, and `torch.optim.Adam` with L2 and its
    default kernels. Unlike CLIP-ReID's own code it has two parameter groups rather than one for
    each tensor, takes no gradient for the frozen text tower, pins its batches, keeps its loader's
    workers alive, and never waits for the device between steps. bf16 needs no gradient scaler.
compiled: the same, with the model and its loss in one `torch.compile` and with fused Adam. On a GPU
    the default mode is "reduce-overhead", which replays CUDA graphs.

encoder-step: stage 2, from normalised images on the device. Augmentation is not counted.
prompt-step: stage 1 on 77-token prompts, from features on the device.
embedding: JPEG files through a DataLoader (PIL, bilinear) to a NumPy array of unit vectors. The
    weights are cast beforehand, which is quicker than autocast. one-image: the same with no loader.
task: stage 2 fed by a DataLoader with CLIP-ReID's augmentations.
"""

import math
import os
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from benchmarks.clip_reid import EncoderStage, ImageEncoder, PromptStage
from benchmarks.made_up import pixels_of
from benchmarks.workload import DISTINCT_BATCHES, MARKET, Part, Timed, Workload, require_finite
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.pipeline.sampling import Sampler

MOST_WORKERS = 12  # as many as this project decodes with; CLIP-ReID's config has 8
PADDING = 10
LOADER_WARM_UP_STEPS, SUSTAINED_STEPS = 40, 300  # The warm-up uses up the loader's head start.


class Photos(Dataset):
    """torchvision's transforms, as CLIP-ReID composes them, written with PIL and PyTorch."""

    def __init__(self, paths: Sequence[Path], size: tuple[int, int], augment: bool = False) -> None:
        self.paths, self.size, self.augment = paths, size, augment

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image, (height, width) = Image.open(self.paths[index]).convert("RGB"), self.size
        if not self.augment:
            return _normalised(image.resize((width, height), Image.Resampling.BILINEAR)), index
        image = image.resize((width, height), Image.Resampling.BICUBIC)
        if random.random() < 0.5:
            image = ImageOps.mirror(image)
        left, top = (random.randint(-PADDING, PADDING) for _ in range(2))
        tensor = _normalised(image.crop((left, top, left + width, top + height)))
        if random.random() < 0.5:
            area, aspect = (
                height * width * random.uniform(0.02, 1 / 3),
                3.3 ** random.uniform(-1, 1),
            )
            rows = min(round(math.sqrt(area * aspect)), height)
            columns = min(round(math.sqrt(area / aspect)), width)
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            tensor[:, top : top + rows, left : left + columns] = torch.randn(3, rows, columns)
        return tensor, index


def ceiling(work: Workload) -> Part:
    shape = (2, work.matrix_side, work.matrix_side)
    left, right = torch.randn(shape, device=_device(work), dtype=getattr(torch, work.precision))
    yield from Timed(lambda: left @ right, lambda product: product[0, 0].item()).part(work)


def encoder_step(work: Workload) -> Part:
    settings = work.encoder_settings()
    people = np.arange(MARKET.train) % MARKET.people
    sampler, batches = Sampler(people, settings.batch, (0,)), []
    for rows in map(sampler.rows, range(DISTINCT_BATCHES)):
        images = map(_normalised, pixels_of(people[rows], rows, settings.model.size))
        batch = torch.stack(list(images)), torch.from_numpy(people[rows])
        batches.append([tensor.to(_device(work)) for tensor in batch])
    step, turns = _encoder_trainer(work, settings), cycle(batches)
    yield from Timed(lambda: step(*next(turns)), _wait).part(work)


def prompt_step(work: Workload) -> Part:
    settings, device = work.settings(), _device(work)
    stage = PromptStage(settings.model, MARKET.people)
    step = _trainer(work, stage, settings.casp.schedule.rate, settings.weight_decay)
    features = torch.randn(MARKET.train, settings.model.shapes.embedding, device=device)
    shuffled = torch.randperm(MARKET.train, device=device).split(settings.batch.size)[:-1]
    turns = cycle([(features[rows], rows % MARKET.people) for rows in shuffled])
    yield from Timed(lambda: step(*next(turns)), _wait).part(work)


def embedding(work: Workload) -> Part:
    photos, embed = Photos(work.photos(), work.settings().model.size), _embedder(work)
    loader = _loader(work, photos, batch_size=work.embedding_batch, persistent_workers=True)

    def embed_all() -> np.ndarray:
        return torch.cat([embed(images) for images, _ in loader]).cpu().numpy()

    yield from Timed(embed_all, units=len(photos)).part(work)


def one_image(work: Workload) -> Part:
    photos, embed = Photos(work.photos(), work.settings().model.size), _embedder(work)
    turns = cycle(range(len(photos)))
    yield from Timed(lambda: embed(photos[next(turns)][0][None]).cpu().numpy()).part(work)


def task(work: Workload) -> Part:
    settings = work.settings()
    photos = Photos(sorted(work.site.glob("train/*.jpg")), settings.model.size, augment=True)
    people = work.site_shape.people
    sampler = Sampler(np.arange(len(photos)) % people, settings.batch, (0,))
    step = _encoder_trainer(work, settings)

    def batches() -> Iterator[tuple[Tensor, Tensor]]:
        rows = (sampler.rows(number).tolist() for number in count())
        for batch in _loader(work, photos, batch_sampler=rows):
            images, indices = (tensor.to(_device(work), non_blocking=True) for tensor in batch)
            yield images, indices % people

    feed = batches()
    timed = Timed(lambda: step(*next(feed)), _wait)
    timed.run(3)
    yield {}
    timed.run(LOADER_WARM_UP_STEPS)
    steps = SUSTAINED_STEPS // (10 if work.tiny else 1)
    yield {"encoder_images_per_second": steps * settings.batch.size / timed.run(steps)}


def _encoder_trainer(work: Workload, settings: Settings) -> Callable[[Tensor, Tensor], Tensor]:
    stage = EncoderStage(settings.model, MARKET.people)
    return _trainer(work, stage, settings.encoder.schedule.rate, settings.weight_decay)


def _trainer(
    work: Workload, stage: nn.Module, rate: float, decay: float
) -> Callable[[Tensor, Tensor], Tensor]:
    loss_of = _placed(work, stage.train())
    trained = [(name, p) for name, p in stage.named_parameters() if p.requires_grad]
    groups = [
        {"params": [p for name, p in trained if "bias" not in name], "lr": rate},
        {"params": [p for name, p in trained if "bias" in name], "lr": 2 * rate},
    ]
    adam = torch.optim.Adam(groups, weight_decay=decay, fused=bool(work.compile_mode) or None)

    def step(inputs: Tensor, people: Tensor) -> Tensor:
        adam.zero_grad()
        if work.compile_mode:
            torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(_device(work), torch.bfloat16, enabled=work.precision == "bfloat16"):
            loss = loss_of(inputs, people)
        loss.backward()
        adam.step()
        return loss.detach()

    return step


def _embedder(work: Workload) -> Callable[[Tensor], Tensor]:
    dtype = getattr(torch, work.precision)
    encoder = _placed(work, ImageEncoder(work.settings().model).eval().to(dtype))

    @torch.no_grad()
    def embed(images: Tensor) -> Tensor:
        _, pooled, projected = encoder(images.to(_device(work), non_blocking=True).to(dtype))
        return nn.functional.normalize(torch.cat([pooled, projected], 1).float())

    return embed


def _placed(work: Workload, module: nn.Module) -> Callable[..., Any]:
    torch.backends.cudnn.benchmark = True
    module.to(_device(work))
    return torch.compile(module, mode=work.compile_mode) if work.compile_mode else module


def _loader(work: Workload, photos: Photos, **options: Any) -> DataLoader:
    workers = min(MOST_WORKERS, os.cpu_count() or 1)
    return DataLoader(photos, num_workers=workers, pin_memory=work.gpu, **options)


def _normalised(image: Image.Image | np.ndarray) -> Tensor:
    channels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
    return channels.float().div_(127.5).sub_(1)


def _device(work: Workload) -> str:
    return "cuda" if work.gpu else "cpu"


def _wait(loss: Tensor) -> None:
    require_finite(loss.item())  # The copy queues behind Adam's kernels.
