"""Generates directories of assets and runs the CLI in subprocesses, for tests and benchmarks."""

import contextlib
import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import trimesh
from scipy.spatial.transform import Rotation

from canon_core.synthetic import generate_model, write_glb

CANON_COMMAND = [sys.executable, "-m", "canon_core"]
SUFFIXES = (".stl", ".ply", ".obj", ".glb")
TIMEOUT_SECONDS = 120  # far above any normal duration, so that only a hang reaches it


def write_block_mesh(path: Path, seed: int, subdivisions: int = 0) -> Path:
    """Write a randomly rotated L shape of two boxes, which has flat faces and no symmetry."""
    rng = np.random.default_rng(seed)
    base, back = trimesh.creation.box(rng.uniform(0.8, 1.2, 3) * [2, 1.4, 0.5]), trimesh.creation.box([1.1, 0.3, 1.6])
    mesh = base + back.apply_translation([0.3, 0.4, 1.0])
    for _ in range(subdivisions):
        mesh = mesh.subdivide()
    mesh.vertices = Rotation.from_quat(rng.normal(size=4)).apply(np.array(mesh.vertices))
    path.parent.mkdir(parents=True, exist_ok=True)
    mesh.export(path)
    return path


def write_asset_directory(directory: Path, asset_count: int, corrupt_interval: int = 0, subdivisions: int = 0) -> Path:
    """Write block meshes in four formats. Every `corrupt_interval`-th file is empty or random bytes."""
    for index in range(asset_count):
        path = write_block_mesh(
            directory / f"shelf{index % 3}" / f"{index:04}{SUFFIXES[index % 4]}", index, subdivisions
        )
        if corrupt_interval and index % corrupt_interval == corrupt_interval - 1:
            path.write_bytes(np.random.default_rng(index).bytes(index // corrupt_interval % 2 * 300))
    return directory


def write_rotated_model(path: Path, category: str, seed: int) -> Path:
    """Write a generated model, such as a chair, in a random pose."""
    mesh = generate_model(category, seed).mesh
    write_glb(replace(mesh, vertices=sample_rotation(category, seed).apply(mesh.vertices)), path)
    return path


def sample_rotation(category: str, seed: int) -> Rotation:
    return Rotation.from_quat(np.random.default_rng([seed, *category.encode()]).normal(size=4))


def run_cli(*arguments: object, prefix: tuple[str, ...] = (), **settings) -> subprocess.CompletedProcess[str]:
    command = [*prefix, *CANON_COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **settings)


def collect_run_events(*arguments: object, **settings) -> list[dict]:
    """Run `canon run` to completion, and return its progress events."""
    result = run_cli("run", *arguments, "--progress", "json", **settings)
    events = list(map(json.loads, result.stdout.splitlines()))
    assert events and events[-1]["event"] == "end", result.stderr
    assert result.returncode == bool(events[-1]["failed"])
    return events


def collect_processed_assets(*arguments: object, **settings) -> set[str]:
    """Run `canon run`, and return the names of the assets that it processed."""
    return {event["input"] for event in collect_run_events(*arguments, **settings) if event["event"] == "asset"}


def read_report(output_directory: Path) -> dict[str, dict]:
    records = list(map(json.loads, (output_directory / "report.jsonl").read_text(encoding="utf-8").splitlines()))
    assert len({record["input"] for record in records}) == len(records), "an asset has several records"
    return {record["input"]: record for record in records}


def read_directory_files(directory: Path) -> dict[str, bytes]:
    """Return the content of each file by relative path, except those in `.canon`."""
    files = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if not name.startswith(".canon/")}


def wait_until(condition, description: str):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {description}"
        time.sleep(0.05)
    return value


class BackgroundProcess:
    """A background command. An environment variable identifies its descendants, including orphans."""

    def __init__(self, command: list, env: dict[str, str] | None = None) -> None:
        self._marker = uuid.uuid4().hex
        environment = {**(env or os.environ), "CANON_TEST_PROCESS_MARKER": self._marker}
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment)

    def __enter__(self) -> "BackgroundProcess":
        return self

    def __exit__(self, *_: object) -> None:
        # Ray's processes overwrite their environment with a title, so they are found through the process tree.
        is_running = self.process.poll() is None
        for member in (
            *(psutil.Process(self.process.pid).children(recursive=True) if is_running else ()),
            *self.find_processes(),
        ):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait()
        self.process.stdout.close()

    def find_processes(self, command_substring: str = "") -> list[psutil.Process]:
        return [
            process
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("CANON_TEST_PROCESS_MARKER") == self._marker
            and command_substring in " ".join(process.info["cmdline"] or ())
        ]

    def iter_events(self) -> Iterator[dict]:
        return map(json.loads, self.process.stdout)

    def wait_for_progress(self, done_count: int) -> None:
        assert any(event.get("done", 0) >= done_count for event in self.iter_events()), (
            "the run exited before reaching done_count"
        )

    def wait_for_clean_exit(self) -> None:
        self.process.wait()
        wait_until(lambda: not self.find_processes(), "the run's processes to end")


def start_run(*arguments: object, env: dict[str, str] | None = None) -> BackgroundProcess:
    return BackgroundProcess([*CANON_COMMAND, "run", *arguments, "--progress", "json"], env)


@contextlib.contextmanager
def serve_gallery(output_directory: Path) -> Iterator[str]:
    """Start `canon review`, and yield its URL."""
    with BackgroundProcess([*CANON_COMMAND, "review", output_directory, "--no-browser"]) as server:
        yield server.process.stdout.readline().split()[-1]
        server.process.terminate()
        server.wait_for_clean_exit()
