"""Describe the input of `process_asset`: an asset, its settings, and any poses that are already known."""

from dataclasses import dataclass, field
from pathlib import Path

from canon_core.common.types import Array
from canon_core.formats.discovery import AssetFiles
from canon_core.formats.ownership import DEFAULT_POLICY, WritePolicy
from canon_core.options import Options, Placement
from canon_core.pose import Pose

WHOLE_ASSET_NAME = ""  # the target name of an asset that is not split by `--each`


@dataclass(frozen=True, eq=False)
class PoseOverride:
    """The rotations `canonical_from_world` (3, 3) that a reviewer set for one target, oldest first."""

    geometry_digest: str
    history: tuple[Array, ...]


@dataclass(frozen=True, eq=False)
class OverrideContext:
    """The geometry and reference that an override must match, and the rotation from world to solver axes."""

    geometry_digest: str
    solver_from_world: Array
    """(3, 3): the axis permutation that the convention applies before solving."""

    def get_history(self, override: PoseOverride | None) -> tuple[Array, ...]:
        """Return the rotations of `override` as `canonical_from_solver`, or none if it is stale."""
        if override is None or override.geometry_digest != self.geometry_digest:
            return ()
        return tuple(rotation @ self.solver_from_world.T for rotation in override.history)

    def make_override(self, history: tuple[Array, ...]) -> PoseOverride | None:
        """Invert `get_history`."""
        if not history:
            return None
        return PoseOverride(self.geometry_digest, tuple(rotation @ self.solver_from_world for rotation in history))


@dataclass(frozen=True, eq=False)
class AssetRequest:
    """One asset to process. `poses` and `overrides` are keyed by target name."""

    asset: AssetFiles
    options: Options
    placement: Placement
    output_directory: Path | None
    """None for a dry run."""
    poses: dict[str, Pose] = field(default_factory=dict)
    """Results of an earlier run. These targets are not solved again."""
    overrides: dict[str, PoseOverride] = field(default_factory=dict)
    write_policy: WritePolicy = DEFAULT_POLICY
    ambiguous_names: tuple[str, ...] = field(default=(), kw_only=True)
    """Those files of `asset` that `placement.format` would give the same output name as another input."""
