"""From each side's measurements to the comparison: ratios, targets, and shares of the ceiling."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from benchmarks.workload import Workload
from cmlreid_jax.clip.architecture import Tower

Parts = dict[str, dict[str, dict[str, Any]]]  # part, side, measurement
SIDES = ("ours", "eager", "compiled")
LISTED_KERNELS = 20

# Order 1 learns Market-1501, LTCC, MSMT17 and PRCC. After each task it scores the sites that it has
# learned, and the seven unseen ones.
TASKS, TRAINING_PHOTOS, PROMPT_EPOCHS, ENCODER_EPOCHS = 4, 70_656, 120, 60
SCORED_PHOTOS = 4 * 19_281 + 3 * 7_543 + 2 * 93_820 + 6_927 + 4 * 15_961


class Row(NamedTuple):
    work: str
    unit: str
    seconds: dict[str, float]  # by side; for one photo, where the unit is a rate
    target: str = ""
    ceiling_share: dict[str, float] | None = None


def compare(parts: Parts, work: Workload) -> list[Row]:
    def each(part: str, name: str = "seconds") -> dict[str, float]:
        return {side: found[name] for side, found in parts.get(part, {}).items() if name in found}

    def target(gpu: str, cpu: str) -> str:
        return gpu if work.gpu else cpu

    def timed(part: str, name: str, unit: str, goal: str) -> Row:
        seconds, rate = each(part), ceiling(parts, work)
        shares = {s: operations(part, s, work) / t / rate for s, t in seconds.items() if rate}
        return Row(name, unit, seconds, goal, shares)

    batch, encoder_batch = work.settings().batch.size, work.encoder_settings().batch.size
    prompt = {side: seconds / batch for side, seconds in each("prompt-step").items()}
    encoder = {side: seconds / encoder_batch for side, seconds in each("encoder-step").items()}
    fed_encoder = {s: 1 / rate for s, rate in each("task", "encoder_images_per_second").items()}
    # The baseline's stage 1 has no input pipeline, so its step is its sustained rate.
    fed_prompt = {side: prompt[side] for side in fed_encoder if side in prompt and side != "ours"}
    fed_prompt |= {s: 1 / rate for s, rate in each("task", "prompt_images_per_second").items()}
    scoring = parts.get("scoring", {}).get("ours", {})
    rows = [
        timed(
            "encoder-step",
            f"encoder step, batch {encoder_batch}",
            "ms",
            target("11 ms; 2x, 1.2x", "1.1x"),
        ),
        timed("prompt-step", f"prompt step, batch {batch}", "ms", target("1.5 ms", "10x")),
        timed("embedding", "embedding from files", "images/s", target("2x", "1.2x")),
        timed("one-image", "one image, warm", "ms", ""),
        Row("prompt stage, sustained", "images/s", fed_prompt),
        Row("encoder stage, sustained", "images/s", fed_encoder),
        Row(
            "order 1, steps alone (projected)", "min", _epochs(prompt, encoder), target("", "1.7x")
        ),
        Row(
            "order 1, whole (projected)",
            "min",
            _whole_order(_epochs(fed_prompt, fed_encoder), each("embedding"), parts),
            target("20 min; 4x", ""),
        ),
    ]
    if "process" in scoring:
        product = min(scoring["product_seconds"].values())
        both = {"ours": scoring["process"]["seconds"], "eager": scoring["baseline_seconds"]}
        rows += [
            Row("scoring, whole process", "s", both, target("", f"{2 * product:.3g} s")),
            Row("scoring, warm", "s", {**both, "ours": scoring["warm_seconds"]}, target("1 s", "")),
        ]
    for name, seconds in parts.get("commands", {}).get("ours", {}).items():
        if name not in ("error", "seconds_to_prepare"):
            goal = "" if "photos" in name else "0.5 s"
            rows.append(Row(f"cmlreid {name}", "s", {"ours": seconds}, goal))
    return [row for row in rows if row.seconds]


def ceiling(parts: Parts, work: Workload) -> float:
    """Operations a second in one large matrix product, by the quicker library; 0 if unmeasured."""
    seconds = [side["seconds"] for side in parts.get("ceiling", {}).values() if "seconds" in side]
    return 2 * work.matrix_side**3 / min(seconds) if seconds else 0


def operations(part: str, side: str, work: Workload) -> float:
    """The towers' matrix products in a side's step or photo. What a side skips is not counted."""
    settings, ours = work.settings(), side == "ours"
    shapes = settings.model.shapes

    def forward(tower: Tower, tokens: int) -> float:
        block = 24 * tower.width**2 + 4 * tower.width * tokens
        skipped = (tokens - 1) * (block - 4 * tower.width**2) if ours else 0  # in the last block
        return tower.layers * tokens * block - skipped

    patches = settings.model.height * settings.model.width // shapes.patch**2
    image = forward(shapes.image, 1 + patches)
    first_layer = 2 * patches * 3 * shapes.patch**2 * shapes.image.width
    text = forward(shapes.text, settings.casp.modulation_tokens + 1 if ours else shapes.context)
    if part == "encoder-step":
        return work.encoder_settings().batch.size * (3 * image + 2 * first_layer + ours * text)
    return settings.batch.size * 2 * text if part == "prompt-step" else image + first_layer


def describe(parts: Parts, work: Workload) -> Iterator[str]:
    """The lines to print, with what matters most at the end."""
    for part in ("encoder-step", "prompt-step"):
        for title, totals in parts.get(part, {}).get("ours", {}).get("profile", {}).items():
            busy = sum(time for time, _ in totals.values())
            yield f"\n{part}, {title}: ms and launches a step, of {busy:.3f} ms in kernels"
            for name, (time, launches) in list(totals.items())[:LISTED_KERNELS]:
                yield f"{time:9.3f} {launches:6.1f}  {name[:70]}"
    if "compiling_seconds" in (task := parts.get("task", {}).get("ours", {})):
        yield f"\ncmlreid train, one short task from a cold start: {task['process_seconds']:.1f} s"
        for name, seconds in task["phases"].items():
            compiling = task["compiling_seconds"].get(name)
            note = (
                f": {task['steps'][name]} steps, {compiling:.1f} s compiling" if compiling else ""
            )
            yield f"{seconds:9.1f}  {name}{note}"
    if "errors" in (check := parts.get("check", {}).get("ours", {})):
        plain = "plain" in check
        yield "\ncheck: " + ("this is plain float32" if plain else "relative error against float32")
        for name, found in check["errors"].items():
            yield f"{found['error']:9.2g}  {name} (at most {found['tolerance']})"
    if rate := ceiling(parts, work):
        yield f"\nMatrix-product ceiling in {work.precision}: {rate / 1e12:.3g} TFLOP/s"
    if rows := compare(parts, work):
        header = ["", "", *SIDES, "vs eager", "vs compiled", "target", "% of ceiling"]
        yield ""
        yield from _aligned([header, *map(_cells, rows)])


def _epochs(prompt: dict[str, float], encoder: dict[str, float]) -> dict[str, float]:
    return {
        side: TRAINING_PHOTOS * (PROMPT_EPOCHS * prompt[side] + ENCODER_EPOCHS * encoder[side])
        for side in prompt
        if side in encoder
    }


def _whole_order(
    epochs: dict[str, float], embedding: dict[str, float], parts: Parts
) -> dict[str, float]:
    """The sustained epochs, and every photo's features.

    For each task, ours also pays all else that its measured process took, from start-up to exit.
    The baseline is charged nothing for start-up, compilation, checkpoints or ranking.
    """
    photos = TRAINING_PHOTOS + SCORED_PHOTOS
    whole = {side: epochs[side] + photos * embedding[side] for side in epochs if side in embedding}
    if "ours" in whole:
        task = parts["task"]["ours"]
        counted = (
            sum(task["stepping_seconds"].values()) + task["embedded_photos"] * embedding["ours"]
        )
        whole["ours"] += TASKS * (task["process_seconds"] - counted)
    return whole


def _cells(row: Row) -> list[str]:
    def value(seconds: float) -> str:
        number = {"ms": 1e3 * seconds, "s": seconds, "min": seconds / 60}.get(row.unit, 1 / seconds)
        return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"

    times, shares = row.seconds, row.ceiling_share or {}
    return [
        row.work,
        row.unit,
        *(value(times[side]) if side in times else "" for side in SIDES),
        *(
            f"{times[s] / times['ours']:.2f}x" if {s, "ours"} <= set(times) else ""
            for s in SIDES[1:]
        ),
        row.target,
        " / ".join(f"{100 * shares[side]:.0f}" for side in SIDES if side in shares),
    ]


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        yield "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
