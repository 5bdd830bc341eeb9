"""Joining several hosts into one job, and the little that they must agree on."""

import os
from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from cmlreid_jax.errors import InputError, RunError
from cmlreid_jax.runtime.hardware import configure_jax

HEARTBEAT_TIMEOUT_SECONDS = 60


def start() -> None:
    """Sets JAX up, and joins a cluster if the launcher asked for one. Nothing is guessed."""
    configure_jax()
    coordinator = os.environ.get("CMLREID_COORDINATOR")
    if not coordinator or jax.distributed.is_initialized():
        return
    # JAX's own pre-emption service would take SIGTERM away from the training loop.
    jax.config.update("jax_enable_preemption_service", False)
    timeout = _number("CMLREID_HEARTBEAT_SECONDS", HEARTBEAT_TIMEOUT_SECONDS)
    if coordinator == "tpu":
        jax.distributed.initialize(heartbeat_timeout_seconds=timeout)
        return
    on_loopback = coordinator.rpartition(":")[0] in ("127.0.0.1", "localhost")
    if on_loopback:
        _keep_gloo_on_loopback()
    jax.distributed.initialize(
        coordinator,
        _number("CMLREID_PROCESSES"),
        _number("CMLREID_PROCESS_ID"),
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if on_loopback else None,
        heartbeat_timeout_seconds=timeout,
        shutdown_timeout_seconds=timeout,
    )


def is_leader() -> bool:
    return jax.process_index() == 0


def any_host(flag: bool) -> bool:
    if jax.process_count() == 1:
        return flag
    return bool(multihost_utils.process_allgather(np.int32(flag)).any())


def on_leader(action: Callable[[], object]) -> None:
    """Runs `action` on host 0 while the others wait. If it fails, they all stop."""
    any_host(False)  # Connects the hosts first: that has a short time limit, and `action` has none.
    failed = is_leader()
    try:
        if is_leader():
            action()
        failed = False
    finally:
        if any_host(failed) and not failed:
            raise RunError("Host 0 stopped; its log gives the cause.")


def _number(variable: str, default: int | None = None) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal():
        raise InputError(f"With CMLREID_COORDINATOR set, {variable} must be a whole number.")
    return int(text)


def _keep_gloo_on_loopback() -> None:
    """The CPU collectives open their own sockets, and JAX has no public setting for where."""
    from jax._src.lib import _jax

    make = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = lambda *args, **kwargs: make(  # type: ignore[assignment]
        *args, **{**kwargs, "hostname": "127.0.0.1"}
    )
