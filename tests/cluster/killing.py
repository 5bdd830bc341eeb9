"""SIGKILL at aimed random moments, for the test and for benchmarks/kill_and_resume.py."""

import itertools
import signal
import time
from typing import NamedTuple

from tests.cluster.jobs import (
    ENCODER,
    PROMPTS,
    SAVE,
    SAVED,
    SCORING,
    STARTING,
    TASKS,
    Job,
    Moment,
    bitwise_differences,
    training,
)

AIMS = (PROMPTS, ENCODER, TASKS, SCORING, SAVE)


class Landing(NamedTuple):
    """Where a kill really fell. Saves run in the background, so they overlap the rest."""

    moment: Moment  # the last that the main thread began
    saving: bool
    half_written: bool  # an unfinished checkpoint was left on disk

    @property
    def kinds(self):
        return {self.moment.kind, *[SAVE] * self.half_written}


class Ordeal:
    """One method's unbroken run, and runs that are killed and compared with it."""

    def __init__(self, folder, sites, method):
        self.folder, self.sites, self.method = folder, sites, method
        self.numbers, self.durations = itertools.count(), {}
        self.unbroken = folder / "unbroken"
        self._finish(self.unbroken)
        self.moments = list(self.durations)
        self.kinds = [kind for kind in AIMS if any(m.kind == kind for m in self.moments)]

    def killed_run(self, aims, random):
        """Kills a new run about once for each aim: (the landings, what differs at its end)."""
        workdir = self.folder / f"killed-{next(self.numbers)}"
        targets = [random.choice([m for m in self.moments if m.kind == aim]) for aim in aims]
        targets.sort(key=self.moments.index)
        landings = [self._kill(workdir, target, random) for target in targets]
        self._finish(workdir)
        return list(filter(None, landings)), bitwise_differences(workdir, self.unbroken)

    def _start(self, workdir):
        return Job(training(workdir, self.sites, method=self.method), self.folder / "log")

    def _finish(self, workdir):
        job = self._start(workdir)
        assert job.status() == 0, job.errors
        self._learn_durations(job)

    def _kill(self, workdir, target, random):
        """None if the run ended first."""
        job = self._start(workdir)
        for moment in job.moments():
            if moment == target or (moment.kind == target.kind and moment > target):
                time.sleep(random.uniform(0, self.durations.get(moment, 0)))
                job.process.kill()
                break
        assert job.status() in (0, -signal.SIGKILL), job.errors
        self._learn_durations(job)
        if job.status() == 0:
            return None
        moments = [Moment(STARTING, (0, 0, 0)), *(moment for moment, _ in job.history)]
        kinds = [moment.kind for moment in moments]
        return Landing(
            next(moment for moment in reversed(moments) if moment.kind not in (SAVE, SAVED)),
            kinds.count(SAVE) > kinds.count(SAVED),
            any(workdir.glob("*/*.orbax-checkpoint-tmp")),
        )

    def _learn_durations(self, job):
        """The shortest seen, since a first run also compiles."""
        for index, (moment, began) in enumerate(job.history):
            ends = (
                when
                for later, when in job.history[index + 1 :]
                if (later.kind == SAVED if moment.kind == SAVE else later.kind not in (SAVE, SAVED))
            )
            if (ended := next(ends, None)) is not None:
                self.durations[moment] = min(ended - began, self.durations.get(moment, 1e9))
