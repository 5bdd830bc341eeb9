"""The tuned path (bf16, and cuDNN's attention on a GPU) against plain float32.

Both take the same batch of 16 through both towers, and through one real step of each stage. The
gradient is read from Adam's first moment. Every error is |tuned - plain| / |plain|.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from benchmarks.ours import ENCODER_STAGE, PROMPT_STAGE, Stepper
from benchmarks.workload import Part, Workload
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.methods.casp import Casp
from cmlreid_jax.methods.fine_tuning import encode
from cmlreid_jax.runtime.hardware import build_towers, compiler_options, configure_jax

# bf16 keeps 8 bits, and its errors add up over 12 blocks. A wrong mask or gradient is off by about
# 1. Gradients get the most room, as rounding can change which triplet is the hardest.
TOLERANCES = {"features": 0.03, "loss": 0.02, "gradient": 0.15, "worst matrix": 0.3}
NEGLIGIBLE = 1e-3  # A matrix with less than this share of the gradient's length is all rounding.


def check(work: Workload) -> Part:
    configure_jax()
    tuned = work.settings(small_batch=True)
    plain = replace(tuned, model=replace(tuned.model, precision="float32"))
    if build_towers(tuned.model) == build_towers(plain.model):
        yield {}
        yield {"errors": {}, "plain": True}
        return
    with ThreadPoolExecutor(4) as pool:  # XLA compiles them side by side.
        pairs = {
            name: [pool.submit(_readings, settings, number) for settings in (tuned, plain)]
            for name, number in (("encoder", ENCODER_STAGE), ("prompt", PROMPT_STAGE))
        }
    errors = {
        f"{name} {reading}": {"error": error, "tolerance": TOLERANCES[reading]}
        for name, pair in pairs.items()
        for reading, error in compare(*(future.result() for future in pair)).items()
    }
    yield {}
    yield {"errors": {name: e for name, e in errors.items() if np.isfinite(e["error"])}}
    failed = {name: e["error"] for name, e in errors.items() if not e["error"] <= e["tolerance"]}
    if failed:
        raise ArithmeticError(f"THE TUNED PATH IS WRONG. Its errors against float32: {failed}")


def compare(tuned: dict[str, Any], plain: dict[str, Any]) -> dict[str, float]:
    errors = {name: _error(tuned[name], plain[name]) for name in plain}
    floor = NEGLIGIBLE * _length(plain["gradient"])
    pairs = zip(tuned["gradient"], plain["gradient"], strict=True)
    matrices = [_error(a, b) for a, b in pairs if b.ndim > 1 and _length(b) > floor]
    return {**errors, "worst matrix": float(np.max(matrices, initial=0))}


def _readings(settings: Settings, number: int) -> dict[str, Any]:
    stepper, towers = Stepper(settings, number, stride=1), build_towers(settings.model)

    def features(params: Any, memory: Any, inputs: jax.Array) -> jax.Array:
        if number == ENCODER_STAGE:
            return encode(towers, params["encoder"], inputs[0]).projected
        return Casp(settings, towers).text_embeddings(params, memory, inputs[0])

    params, memory = stepper.state.params, stepper.state.memory
    read = jax.jit(features, compiler_options=compiler_options())
    values = np.asarray(read(params, memory, next(stepper.feeds).inputs))
    loss = stepper.dispatch().metrics["loss"]
    gradient = jax.tree.leaves(stepper.state.optimiser["mu"])
    return jax.device_get({"features": values, "loss": loss, "gradient": gradient})


def _length(tree: Any) -> float:
    return float(np.sqrt(sum(np.square(x, dtype=float).sum() for x in jax.tree.leaves(tree))))


def _error(tuned: Any, plain: Any) -> float:
    return _length(jax.tree.map(np.subtract, tuned, plain)) / _length(plain)
