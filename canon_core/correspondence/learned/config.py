"""The hyperparameters of `canon train-embedding`."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

LossName = Literal["geodesic", "push-pull"]

MIN_POINT_COUNT, MAX_POINT_COUNT = 128, 4096
_STORED_KEYS = {"step_count": "steps", "point_count": "points", "batch_size": "batch"}


@dataclass(frozen=True)
class EmbeddingTrainingConfig:
    """Each step trains on `batch_size` shapes with `point_count` points each."""

    backbone: str = "dgcnn"
    loss: LossName = "geodesic"
    step_count: int = 2000
    point_count: int = 1024
    batch_size: int = 4
    seed: int = 0

    def to_stored(self) -> dict[str, Any]:
        """Return the fields by their keys in an embedding file, which are also the names of the CLI flags."""
        return {_STORED_KEYS.get(name, name): value for name, value in asdict(self).items()}

    @classmethod
    def from_stored(cls, values: dict[str, Any]) -> Self:
        """Invert `to_stored`."""
        names = {key: name for name, key in _STORED_KEYS.items()}
        return cls(**{names.get(key, key): value for key, value in dict(values).items()})
