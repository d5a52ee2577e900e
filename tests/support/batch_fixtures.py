"""One uninterrupted `canon run`, which the batch tests compare with or modify a copy of."""

import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.batch import collect_run_events, read_directory_files, write_asset_directory


class BaselineRun(NamedTuple):
    inputs: Path
    output_directory: Path
    events: list[dict]


@pytest.fixture(scope="session")
def baseline(tmp_path_factory):
    """A run over 24 assets, two of which are corrupt."""
    directory = tmp_path_factory.mktemp("baseline")
    inputs = write_asset_directory(directory / "in", 24, corrupt_interval=12, subdivisions=2)
    input_files = read_directory_files(inputs)
    events = collect_run_events(inputs, "--out", directory / "out", "--square-only", "--jobs", 2)
    yield BaselineRun(inputs, directory / "out", events)
    assert read_directory_files(inputs) == input_files


@pytest.fixture
def baseline_copy(baseline, tmp_path):
    """The baseline's input directory, and a modifiable copy of its output directory."""
    return baseline.inputs, shutil.copytree(baseline.output_directory, tmp_path / "out")
