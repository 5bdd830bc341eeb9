"""Where things lie in a work directory, and its two JSON documents. No JAX."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmlreid_jax.config.fields import to_settings
from cmlreid_jax.config.settings import Settings
from cmlreid_jax.errors import InputError
from cmlreid_jax.files import folder_lock, read_document, write_document

DESCRIPTION_VERSION = 3
RESULTS_VERSION = 3
# The switches that cmlreid-plus has gained since format version 1, each when it is off.
_LATER_SWITCHES = {
    "whitening": 0.0,
    "whitened_loss": False,
    "contrast": False,
    "varied_views": False,
    "whole_photos": False,
    "fusion_by_state": False,
}


@dataclass(frozen=True)
class Workdir:
    """Tasks are numbered from 1 here, as users see them. docs/formats.md has the documents."""

    path: Path

    @property
    def description_path(self) -> Path:
        return self.path / "run.json"

    @property
    def results_path(self) -> Path:
        return self.path / "results.json"

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def logs_path(self) -> Path:
        return self.path / "logs"

    @property
    def states_path(self) -> Path:
        return self.path / "state"

    def encoder_path(self, task: int) -> Path:
        return self.path / "encoders" / f"task-{task}"

    def finished_tasks(self) -> list[int]:
        """The tasks whose encoder is here. Orbax gives a folder its name only once it is whole."""
        numbers = (path.name.removeprefix("task-") for path in self.path.glob("encoders/task-*"))
        return sorted(int(number) for number in numbers if number.isdecimal())

    def description(self) -> dict[str, Any]:
        if not self.description_path.exists():
            raise InputError(
                f"{self.path} is not a run: it has no run.json. Give a work directory."
            )
        return _upgraded(read_document(self.description_path, DESCRIPTION_VERSION))

    def settings(self) -> Settings:
        return to_settings(self.description()["settings"])

    def results(self) -> dict[str, Any] | None:
        """None until something is scored."""
        exists = self.results_path.exists()
        return _upgraded(read_document(self.results_path, RESULTS_VERSION)) if exists else None

    def is_finished(self) -> bool:
        results = self.results()
        return results is not None and len(results["tasks"]) == results["planned_tasks"]

    def write_description(self, description: dict[str, Any]) -> None:
        write_document(self.description_path, description, DESCRIPTION_VERSION)

    def write_results(self, results: dict[str, Any]) -> None:
        write_document(self.results_path, results, RESULTS_VERSION)

    def locked(self) -> AbstractContextManager[None]:
        def refuse() -> None:
            raise InputError(
                f"Another job is writing to {self.path}. Wait for it, or use another --workdir."
            )

        return folder_lock(self.path, refuse)


def _upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """A switch that a cmlreid-plus run's version did not have was off, not unset."""
    settings = document.get("settings", {})
    if settings.get("method") == "cmlreid-plus":
        settings["retention"] = _LATER_SWITCHES | settings.get("retention", {})
    return document
