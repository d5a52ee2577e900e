"""Read a corpus, solve randomly rotated models, and profile commands."""

import contextlib
import json
import subprocess
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import psutil
import typer

from canon_core.assets.reference import Reference
from canon_core.common.types import Array
from canon_core.engine import Engine
from canon_core.formats.csv_table import read_csv_table
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.geometry.symmetry import compute_pose_errors
from canon_core.options import Options
from canon_core.pose import Pose
from canon_core.sources import RotatedSource, Source

TOLERANCE_DEGREES = 10
MEGABYTE = 10**6
CORPUS_HELP = (
    "A directory of canonically posed models. Its manifest.csv has the columns path, split (train, dev or reference), "
    "category, symmetry, family, source and license."
)

CorpusArgument = Annotated[Path, typer.Argument(help=CORPUS_HELP, exists=True, file_okay=False)]


class CorpusModel(NamedTuple):
    """One row of a corpus's manifest."""

    path: Path
    category: str
    symmetry: str
    family: str
    source: str
    license: str


def read_corpus(corpus: Path, split: str) -> list[CorpusModel]:
    """Return the models of `split` in the manifest's order."""
    table = read_csv_table(corpus / "manifest.csv", ("split", *CorpusModel._fields))
    return [
        CorpusModel(corpus.resolve() / row["path"], *(row[name] for name in CorpusModel._fields[1:]))
        for _, row in table.iter_records()
        if row["split"] == split
    ]


def sample_corpus(corpus: Path, split: str, limit: int | None = None) -> list[CorpusModel]:
    """Return up to `limit` models of `split` in a seeded random order."""
    models = read_corpus(corpus, split)
    return [models[index] for index in np.random.default_rng(0).permutation(len(models))[:limit]]


@dataclass(frozen=True)
class PoseTrial:
    """The solution for a rotated model. `residual_rotation` (3, 3) is the identity if it is exact."""

    model: CorpusModel
    pose: Pose
    residual_rotation: Array

    def compute_error_degrees(self, symmetry: str | None = None) -> float:
        """Return the error modulo `symmetry`, by default the model's. "cinf" gives the error of the up axis."""
        return float(np.degrees(compute_pose_errors(self.residual_rotation, symmetry or self.model.symmetry)))


def run_pose_trial(
    engine: Engine,
    model: CorpusModel,
    rng: np.random.Generator,
    *,
    source: Source | None = None,
    options: Options | None = None,
    reference: Reference | None = None,
) -> PoseTrial:
    """Rotate `source`, by default the model's file, at random and solve it."""
    rotation = sample_random_rotation(rng)
    pose = engine.solve(engine.open(RotatedSource(source or model.path, rotation)), options, reference)
    return PoseTrial(model, pose, pose.rotation @ rotation)


def compute_accuracy(
    trials: Iterable[PoseTrial], tolerance_degrees: float = TOLERANCE_DEGREES, symmetry: str | None = None
) -> float:
    """Return the fraction of `trials` with an error below `tolerance_degrees`."""
    return float(np.mean([trial.compute_error_degrees(symmetry) < tolerance_degrees for trial in trials]))


class ResourceSample(NamedTuple):
    """Totals over a command's processes at one time. `done_count` comes from its `--progress json` output."""

    seconds: float
    done_count: int
    process_count: int
    resident_megabytes: float
    cpu_seconds: float


@dataclass(frozen=True)
class CommandProfile:
    """The wall time of a command, and the samples that were taken while it ran."""

    seconds: float
    samples: list[ResourceSample]

    @property
    def peak_megabytes(self) -> float:
        """The peak resident memory of all processes together."""
        return max(sample.resident_megabytes for sample in self.samples)

    @property
    def cpu_seconds(self) -> float:
        """The CPU time of all processes together."""
        return self.samples[-1].cpu_seconds


def profile_command(
    command: Sequence[object],
    environment: dict[str, str] | None = None,
    *,
    interval_seconds: float = 0.05,
    expected_status: int = 0,
) -> CommandProfile:
    """Run `command`, sampling its process tree. Raise `CalledProcessError` unless it exits with `expected_status`."""
    arguments, start_time = list(map(str, command)), time.monotonic()
    cpu_seconds_by_pid: dict[int, float] = {}
    output_lines: list[str] = []
    samples, done_count = [], 0

    def read_output() -> None:
        nonlocal done_count
        for line in process.stdout:
            output_lines.append(line)
            if line.startswith('{"'):
                done_count = json.loads(line).get("done", done_count)

    with psutil.Popen(
        arguments, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        reader = threading.Thread(target=read_output)
        reader.start()
        while reader.is_alive():
            with contextlib.suppress(psutil.NoSuchProcess):
                tree = [process, *process.children(recursive=True)]
                megabytes = sum(member.memory_info().rss for member in tree) / MEGABYTE
                cpu_seconds_by_pid |= {member.pid: sum(member.cpu_times()[:2]) for member in tree}
                seconds, cpu_seconds = time.monotonic() - start_time, sum(cpu_seconds_by_pid.values())
                samples.append(ResourceSample(seconds, done_count, len(tree), megabytes, cpu_seconds))
            reader.join(interval_seconds)
    if process.returncode != expected_status:
        print(*output_lines[-20:], sep="")
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return CommandProfile(time.monotonic() - start_time, samples)
