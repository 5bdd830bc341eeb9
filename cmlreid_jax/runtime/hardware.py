"""What this machine does fastest, and the towers built to match."""

import ctypes
import os
import platform
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cmlreid_jax.clip.image_tower import ImageTower
from cmlreid_jax.clip.text_tower import TextTower
from cmlreid_jax.config.settings import Model


class Towers(NamedTuple):
    image: ImageTower
    text: TextTower


def on_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def has_bfloat16() -> bool:
    """Whether bf16 products are native. Emulated ones are slower than float32."""
    if jax.default_backend() == "gpu":
        return float(getattr(jax.local_devices()[0], "compute_capability", 0)) >= 8
    cpu = Path("/proc/cpuinfo")
    return on_accelerator() or (cpu.exists() and "avx512_bf16" in cpu.read_text())


def compute_dtype(model: Model) -> Any:
    if model.precision == "auto":
        return jnp.bfloat16 if has_bfloat16() else jnp.float32
    return jnp.dtype(model.precision).type


def build_towers(model: Model) -> Towers:
    dtype = compute_dtype(model)
    fused = jax.default_backend() == "gpu" and has_bfloat16() and dtype == jnp.bfloat16
    return Towers(ImageTower(model.shapes, dtype, fused), TextTower(model.shapes, dtype))


def compiler_options(tune_products: bool = False) -> dict[str, Any]:
    if jax.default_backend() != "gpu":
        return {}
    return {
        # XLA's own products take a minute to tune. That pays only for small ones, often run.
        "xla_gpu_enable_triton_gemm": tune_products,
        # Kernels that do not depend on each other overlap, which hides the many small ones.
        "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    }


def describe_hardware(model: Model) -> dict[str, Any]:
    tower = build_towers(model).image
    return {
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "hosts": jax.process_count(),
        "precision": jnp.dtype(tower.dtype).name,
        "fused_attention": tower.fused_attention,
    }


def configure_jax() -> None:
    """Process-wide choices, for the command line. The user's own JAX settings win."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(caches / "cmlreid" / "xla"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if jax.config.values["jax_default_matmul_precision"] is None:
        # Accelerators round float32 products to 10 bits or fewer unless told not to.
        jax.config.update("jax_default_matmul_precision", "float32")
    # Asking JAX for its devices would start its threads, and this must come before them.
    if platform.libc_ver()[0] == "glibc" and not (find_spec("jax_plugins") or find_spec("libtpu")):
        _reuse_freed_memory()


def _reuse_freed_memory() -> None:
    """On a CPU, XLA allocates each step's workspace anew.

    glibc hands so large a block back to the kernel, which then spends a tenth of the next step
    on clearing its pages.
    """
    trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
    # Only the main arena can hold a block of over 64 MB.
    for option, value in {arena_max: 1, mmap_max: 0, trim_threshold: -1}.items():
        ctypes.CDLL(None).mallopt(option, value)
