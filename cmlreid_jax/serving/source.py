"""Which encoder made some vectors. No JAX."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """The fingerprint decides whether two encoders are the same; the rest says where one was."""

    run: str  # an absolute path, or "clip"
    task: int | None
    fingerprint: str

    def __str__(self) -> str:
        task = f", task {self.task}" if self.task else ""
        return f"{self.run}{task} (fingerprint {self.fingerprint})"
