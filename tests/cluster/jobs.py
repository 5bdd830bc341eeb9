"""The cmlreid command in real processes that say what they are doing, and can be held there.

They are forked from a server that has imported the libraries and not started JAX's backend.
"""

import multiprocessing
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmlreid_jax.workdir.layout import Workdir
from tests.support import flat, saved_state

PATIENCE_SECONDS = 300
PROMPTS, ENCODER = "prompt stage", "encoder stage"  # CASP and AKFP, in CMLReID
STARTING, CHECKS, STAGES = "starting", "data checks", "between stages"
TASKS, SCORING, SAVE, SAVED = "between tasks", "scoring", "save", "saved"

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["cmlreid_jax.experiments.run", "cmlreid_jax.methods.cmlreid", "tensorboardX", __name__]
)


class Moment(NamedTuple):
    """Something begins, or a save ends."""

    kind: str
    position: tuple[int, int, int]
    detail: str = ""


class Job:
    """With `hold`, it waits at the first moment of that kind until it is released.

    `prepare` is a module's function, which the process calls first.
    """

    def __init__(self, arguments, log, *, devices=1, environment=(), hold=None, prepare=None):
        self.log, self.history = Path(log), []
        self.pipe, theirs = FORKS.Pipe()
        arguments = [str(argument) for argument in arguments]
        self.process = FORKS.Process(
            target=_run,
            args=(arguments, self.log, devices, dict(environment), hold, prepare, theirs),
        )
        self.process.start()
        theirs.close()

    def moments(self):
        """Each new moment, until the process ends. `history` keeps them with their times."""
        with suppress(EOFError, ConnectionResetError):
            while True:
                assert self.pipe.poll(PATIENCE_SECONDS), f"The job hangs:\n{self.errors}"
                self.history.append(self.pipe.recv())
                yield self.history[-1][0]

    def reach(self, kind):
        assert any(moment.kind == kind for moment in self.moments()), self.errors

    def release(self):
        self.pipe.send(None)

    def signal(self, number):
        os.kill(self.process.pid, number)

    def status(self):
        list(self.moments())
        self.process.join()
        return self.process.exitcode

    @property
    def output(self):
        return self.log.with_suffix(".out").read_text()

    @property
    def errors(self):
        return self.log.with_suffix(".err").read_text()


def host_environments(count, **more):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = {"CMLREID_COORDINATOR": address, "CMLREID_PROCESSES": str(count), **more}
    return [{**shared, "CMLREID_PROCESS_ID": str(rank)} for rank in range(count)]


def run_on_hosts(arguments, folder, variables=(), **options):
    """Two processes of two devices."""
    return [
        Job(arguments, folder / f"host-{rank}", devices=2, environment=environment, **options)
        for rank, environment in enumerate(host_environments(2, **dict(variables)))
    ]


def training(workdir, sites, *more, method="cmlreid-plus", tasks=2):
    """The arguments of a short run, with an unseen site and a save every fourth step."""
    learned, unseen = sites
    steps = "encoder.schedule.max_steps=6,casp.schedule.max_steps=6,checkpoints.every_steps=4"
    config = ["--config", f"tiny:method={method},{steps}", *more]
    return [
        "train",
        *config,
        "--workdir",
        workdir,
        "--data",
        *learned[:tasks],
        "--unseen",
        unseen[0],
    ]


def outcome(path):
    """({name: array} of the final state and every task's encoder, each task's results)."""
    from cmlreid_jax.workdir.checkpoints import load_encoder

    workdir = Workdir(path)
    encoders = {f"task-{task}": load_encoder(path, task)[1] for task in workdir.finished_tasks()}
    tasks = [{**task, "seconds": None} for task in workdir.results()["tasks"]]
    return saved_state(path) | flat(encoders), tasks


def bitwise_differences(path, reference):
    (arrays, tasks), (expected, expected_tasks) = outcome(path), outcome(reference)

    def bits(array):
        return array is not None and (array.dtype, array.shape, np.asarray(array).tobytes())

    names = [n for n in arrays | expected if bits(arrays.get(n)) != bits(expected.get(n))]
    return names + ["results"] * (tasks != expected_tasks)


def _run(arguments, log, devices, environment, hold, prepare, pipe):
    import jax

    from cmlreid_jax.cli.main import main

    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(log.with_suffix(suffix), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    os.environ.update(environment)
    jax.config.update("jax_num_cpu_devices", devices)

    def tell(moment):
        nonlocal hold
        pipe.send((moment, time.monotonic()))
        if moment.kind == hold:
            hold = None
            pipe.recv()

    _report_moments(tell)
    if prepare:
        prepare()
    status = main(arguments)
    _leave_cluster()
    sys.exit(status)


def _leave_cluster():
    """What `atexit` does in a process that was not forked."""
    import jax

    from cmlreid_jax.runtime import cluster

    if cluster._watch:
        cluster._watch._close()
        jax.distributed.shutdown()


def _report_moments(tell):
    from cmlreid_jax.experiments import recording, run
    from cmlreid_jax.training.loop import Loop
    from cmlreid_jax.training.monitor import Monitor
    from cmlreid_jax.workdir.checkpoints import Saver

    latest = Moment(STARTING, (0, 0, 0))

    def enter(kind, position, detail):
        nonlocal latest
        tell(latest := Moment(kind, tuple(position), detail))

    def around(owner, name):
        def replace(wrapper):
            original = getattr(owner, name)
            setattr(owner, name, lambda *arguments: wrapper(original, *arguments))

        return replace

    @around(run, "admit")
    def _(admit, *arguments):
        enter(CHECKS, (0, 0, 0), "")
        description = admit(*arguments)
        enter(STARTING, (0, 0, 0), "")
        return description

    @around(Loop, "_take_steps")
    def _(take_steps, loop, stage, feeder):
        enter(ENCODER if stage.reads == "images" else PROMPTS, loop.state.where(), stage.name)
        take_steps(loop, stage, feeder)
        enter(STAGES, latest.position, "")

    @around(Monitor, "push")
    def _(push, monitor, first, report):
        enter(latest.kind, (*latest.position[:2], first + 1), latest.detail)
        return push(monitor, first, report)

    @around(Loop, "_learn")
    def _(learn, loop, *arguments):
        learn(loop, *arguments)
        enter(TASKS, loop.state.where(), "unscored")

    @around(recording, "score_sites")
    def _(score_sites, loop, *arguments):
        enter(SCORING, loop.state.where(), "")
        scores = score_sites(loop, *arguments)
        enter(TASKS, latest.position, "scored")
        return scores

    @around(Saver, "_start")
    def _(start, saver, path, *arguments):
        start(saver, path, *arguments)
        tell(moment := Moment(SAVE, latest.position, path.name))
        saver.pending.add_done_callback(lambda _: tell(moment._replace(kind=SAVED)))
