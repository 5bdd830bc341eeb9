"""What many tests share."""

import numpy as np

from cmlreid_jax.cli.main import main

FEW_STEPS_PLUS = "tiny:encoder.schedule.max_steps=4,casp.schedule.max_steps=4"
FEW_STEPS = f"{FEW_STEPS_PLUS},method=cmlreid"


def cmlreid(*arguments):
    """The command's exit status."""
    return main([str(argument) for argument in arguments])


def train(workdir, sites, *more, config=FEW_STEPS):
    return cmlreid("train", "--config", config, "--workdir", workdir, "--data", *sites, *more)


def flat(tree):
    """{"a/b": NumPy array} of nested dicts."""
    from flax.traverse_util import flatten_dict

    return {path: np.asarray(leaf) for path, leaf in flatten_dict(tree, sep="/").items()}


def saved_state(workdir):
    """A run's latest state, flat."""
    from cmlreid_jax.runtime.mesh import make_mesh, state_shardings
    from cmlreid_jax.workdir.checkpoints import load_state
    from cmlreid_jax.workdir.layout import Workdir

    return flat(load_state(Workdir(workdir), lambda tree: state_shardings(tree, make_mesh())))
