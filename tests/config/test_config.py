import subprocess
import sys
from pathlib import Path

import pytest

from cmlreid_jax.config.fields import differences, flatten
from cmlreid_jax.config.load import load_settings
from cmlreid_jax.errors import InputError
from cmlreid_jax.methods.schedules import count_steps, rate_multiplier
from cmlreid_jax.methods.stage import SiteSize, Task


def steps(config, stage, *sites):
    settings = load_settings(config)
    task = Task(0, tuple(SiteSize(*site) for site in sites))
    return count_steps(getattr(settings, stage).schedule, settings.batch, task)


def test_the_papers_budget():
    assert steps("paper", "encoder", (6400, 100)) == 6000
    assert steps("paper", "casp", (6400, 100)) == 12000


def test_quicks_budget_and_that_pooled_sites_add_up():
    assert steps("quick", "encoder", (632, 316)) == 150
    assert steps("quick", "encoder", (158, 79)) == 50
    assert steps("quick", "encoder", (158, 79), (474, 79)) == 100


def test_schedules():
    paper = load_settings("paper")
    by_epoch = rate_multiplier(paper.encoder.schedule, 60)
    expected = {0: 0.1, 5: 0.55, 10: 1, 29: 1, 30: 0.1, 49: 0.1, 50: 0.01}
    assert {epoch: by_epoch(epoch) for epoch in expected} == pytest.approx(expected)
    cosine = rate_multiplier(paper.casp.schedule, 120)
    assert [cosine(0), cosine(40), cosine(60)] == pytest.approx([1, 0.75, 0.5])


def test_arguments_and_overrides():
    settings = load_settings(
        "paper:order=2, method=lwf,lambda=1,beta=1e-2,ablation=no-casp",
        ["--config.seed=3", "--config.shard_parameters", "True", "--config.retention.fusion=0.4"],
    )
    assert differences(load_settings("paper"), settings) == {
        "method": ("cmlreid", "lwf"),
        "seed": (0, 3),
        "data.order": ("market1501 ltcc msmt17 prcc", "ltcc market1501 prcc msmt17"),
        "casp.enabled": (True, False),
        "akfp.projection_weight": (0.5, 1.0),
        "akfp.beta": (0.001, 0.01),
        "retention.fusion": (None, 0.4),
    }
    assert settings.shard_parameters is True and type(settings.seed) is int


@pytest.mark.parametrize(
    ("config", "override", "message"),
    [
        ("tiny", "sede=1", "no field 'sede'. Did you mean seed"),
        ("tiny", "beta=1", "Did you mean akfp.beta"),
        ("tiny", "seed=one", "'seed' is 'one'; it must be a whole number"),
        ("tiny", "seed=1.5", "whole number"),
        ("tiny", "akfp.beta=2", "from 0 to 1"),
        ("tiny", "encoder.schedule.rate=nan", "must be a number"),
        ("tiny", "casp.enabled=maybe", "true or false"),
        ("tiny", "model.precision=half", "one of auto, bfloat16, float32"),
        ("tiny", "model.height=36", "multiples of the patch size"),
        ("tiny", "encoder.frozen_blocks=2", "below the encoder's 2 blocks"),
        ("tiny", "seed", "--config.FIELD=VALUE"),
        ("tiny:order=7", "seed=0", "no order '7'"),
        ("tiny:lwf", "seed=0", "NAME=VALUE"),
        ("tinny", "seed=0", "no config 'tinny'"),
    ],
)
def test_a_mistake_is_named(config, override, message):
    with pytest.raises(InputError, match=message):
        load_settings(config, [f"--config.{override}"])


def test_a_users_file(tmp_path):
    source = (
        "from cmlreid_jax.config.load import load_config\n"
        "def get_config():\n    config = load_config('quick')\n    config.{} = 7\n    return config"
    )
    (path := tmp_path / "mine.py").write_text(source.format("seed"))
    settings = load_settings(f"{path}:method=sft")
    assert (settings.seed, settings.method, settings.model.height) == (7, "sft", 128)
    path.write_text(source.format("sede"))
    with pytest.raises(InputError, match=r"mine\.py.*sede"):
        load_settings(str(path))


def test_help_and_config_errors_do_not_import_jax():
    script = """
import contextlib, sys
from cmlreid_jax.cli.main import COMMANDS, main
for command in COMMANDS:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
assert main(["train", "--config", "paper:method=none", "--workdir", "unused"]) == 2
assert main(["train", "--config", "tiny", "--data", "missing", "--workdir", "unused"]) == 2
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_manual_describes_every_field():
    manual = (Path(__file__).parents[2] / "docs/config.md").read_text()
    names = [name.split(".schedule.")[-1] for name in flatten(load_settings("paper"))]
    assert [name for name in names if f"`{name}`" not in manual] == []
