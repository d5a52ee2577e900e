"""Defines a batch job, the task for each of its assets, and a task's result."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from canon_core.batch.known_pose import KnownPose
from canon_core.batch.references import ReferenceFile
from canon_core.errors import UsageError
from canon_core.formats.fingerprints import FileFingerprint
from canon_core.formats.ownership import WritePolicy
from canon_core.options import Options, Placement, Setup
from canon_core.pipeline.report import ReportRecord
from canon_core.pipeline.request import AssetRequest, OverrideContext
from canon_core.pose import Pose


@dataclass(frozen=True)
class BatchJob:
    """The arguments of `canon run` or `canon apply`. `setup.time_limit` applies to each asset."""

    inputs: tuple[Path, ...]
    output_directory: Path
    reference_path: Path | None = None
    reference_directory: Path | None = None
    options: Options = field(default_factory=Options)
    setup: Setup = field(default_factory=Setup)
    placement: Placement = field(default_factory=Placement)
    dry_run: bool = False
    copy_rest: bool = False
    force: bool = False
    """Ignore cached results."""
    worker_count: int | None = None
    cluster_address: str | None = None
    overwrite: bool = False
    """Also replace files that Canon did not write or that were modified, except inputs."""

    def check_output_directory(self) -> None:
        """Raise UsageError if the output path is a file."""
        if self.output_directory.exists() and not self.output_directory.is_dir():
            raise UsageError(f"--out must be a directory, but {self.output_directory} is a file")

    def create_write_policy(self, extra_inputs: Iterable[Path] = ()) -> WritePolicy:
        """Return a policy that protects all input files of the job, and `extra_inputs`."""
        input_paths = (*self.inputs, self.reference_path, self.reference_directory, self.options.head, *extra_inputs)
        return WritePolicy.for_directory(self.output_directory, input_paths, self.overwrite)


@dataclass(frozen=True, eq=False)
class Task(AssetRequest):
    """A request with the file of its reference. Tasks are stored in the database: see `serialization.STORED_KEYS`."""

    reference: ReferenceFile | None = None
    category_references: tuple[ReferenceFile, ...] = ()
    """The files of `--references`, if no directory selects one. The predicted category then does."""
    known_pose: KnownPose | None = None
    """Set by `canon apply`, which solves nothing."""


@dataclass(frozen=True, eq=False)
class FileManifest:
    """The fingerprints of the files that a task read and wrote, by relative path."""

    inputs: dict[str, FileFingerprint] = field(default_factory=dict)
    outputs: dict[str, FileFingerprint] = field(default_factory=dict)
    has_missing_sidecars: bool = False


@dataclass(frozen=True, eq=False)
class TaskResult:
    """A task's report record, and the data needed to resume or review it. A failed task has only the record."""

    record: ReportRecord
    poses: dict[str, Pose] = field(default_factory=dict)
    """The solver's result by target name, before any override or convention."""
    override_context: OverrideContext | None = None
    manifest: FileManifest = field(default_factory=FileManifest)


def is_part_based(options: Options) -> bool:
    """Return whether `options` use part detection, which is slow and requires a reference."""
    return bool(options.method == "paper" or options.parts or options.detector)


def make_failure_result(task: Task, cause: str) -> TaskResult:
    """Return a result with status `failed`, whose error is the asset's name followed by `cause`."""
    record = ReportRecord(
        task.asset.name,
        "failed",
        error=f"{task.asset.name}: {cause}",
        method=task.options.method,
        reference=task.reference.name if task.reference else None,
        files=task.asset.files,
    )
    return TaskResult(record)
