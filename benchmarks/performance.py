"""Measure the time and memory of each interface, of batch runs and of large files."""

import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from unittest import mock

import numpy as np
import trimesh
import typer
from playwright.sync_api import expect

from benchmarks.common import MEGABYTE, CommandProfile, profile_command
from canon_core.batch.database import open_result_database
from canon_core.batch.plan import RunPlan
from canon_core.batch.references import ReferenceResolver
from canon_core.batch.tasks import BatchJob, FileManifest, TaskResult
from canon_core.engine import Engine
from canon_core.formats.discovery import Inventory
from canon_core.formats.fingerprints import fingerprint_file
from canon_core.geometry.rotations import sample_random_rotation
from canon_core.sources import Mesh
from canon_core.synthetic import OBJECT_GENERATORS, generate_model, write_glb
from tests.support.batch import CANON_COMMAND, read_report, serve_gallery, write_block_mesh, write_rotated_model
from tests.support.blender import REPOSITORY_ROOT, find_blender_executable
from tests.support.browser import open_page, press_and_wait, wait_until_seen
from tests.support.format_samples import make_splat_ply, make_splat_rows
from tests.support.formats import ROTATION_TRANSFORM, apply_transform

SOLVED_ASSET_COUNT = 8
ASSETS_PER_DIRECTORY = 200
LARGE_OBJ_BYTES = 500 * MEGABYTE
LARGE_SPLAT_COUNT = 3_000_000
MAX_MEMORY_RATIO = 4  # extra peak memory, divided by the file's size

app = typer.Typer()


def profile_run(inputs: Path, output_directory: Path, *flags: str, expected_status: int = 0) -> CommandProfile:
    """Profile `canon run` on a directory, with progress counts."""
    command = [*CANON_COMMAND, "run", inputs, "--out", output_directory, "--progress", "json", *flags]
    return profile_command(command, interval_seconds=0.25, expected_status=expected_status)


@app.command("interfaces")
def measure_interfaces(
    face_count: int = 2_000_000, only: Annotated[str | None, typer.Option(help="The label of one row.")] = None
) -> None:
    """Time each interface on a small and a large asset in a new process, then each stage of a warm solve."""
    with tempfile.TemporaryDirectory() as name, Engine() as engine:
        directory = Path(name)
        environment = os.environ | {"CANON_HOME": str(directory / "home"), "CANON_PYTHON": sys.executable}
        reference = _write_subdivided_chair(directory / "reference.glb", 2000, 0)
        engine.solve(engine.open(reference))
        for size, min_face_count in (("small", 0), ("large", face_count)):
            asset = _write_subdivided_chair(directory / f"{size}.glb", 2001, min_face_count)
            for label, command in _build_interface_commands(asset, reference, directory / size).items():
                if only in (None, label):
                    profile = profile_command(command, environment)
                    print(f"{size:6}{label:26}{profile.seconds:6.2f} s {profile.peak_megabytes:6.0f} MB", flush=True)
            print(f"{size:6}{'Python, warm':26}{_time_solve_stages(engine, asset)}", flush=True)


@app.command("batch-run")
def measure_batch_run(count: int = 120) -> None:
    """Measure the startup time, throughput, CPU time and memory of `canon run` on generated models."""
    help_seconds = statistics.median(profile_command([*CANON_COMMAND, "--help"]).seconds for _ in range(5))
    print(f"canon --help: {help_seconds:.2f} s")
    categories = list(OBJECT_GENERATORS)
    with tempfile.TemporaryDirectory() as name:
        inputs, output = Path(name, "in"), Path(name, "out")
        for seed in range(count):
            write_rotated_model(inputs / f"{seed:05}.glb", categories[seed % len(categories)], seed)
        print(f"one asset: {profile_run(inputs / '00000.glb', Path(name, 'single')).seconds:.1f} s")
        profile = profile_run(inputs, output)
        database_bytes = sum(path.stat().st_size for path in output.glob(".canon/*.sqlite"))
        report_bytes = (output / "report.jsonl").stat().st_size
    process_count = statistics.mode(sample.process_count for sample in profile.samples if 0 < sample.done_count < count)
    first, *_, last = (
        sample
        for sample in profile.samples
        if sample.done_count >= count // 10 and sample.process_count == process_count
    )
    seconds, done_count, *_, cpu_seconds = np.subtract(last, first)
    print(f"{count} assets in {process_count} processes: {profile.seconds:.1f} s")
    print(f"per asset after startup: {seconds / done_count:.2f} s, {cpu_seconds / done_count:.2f} s of CPU time")
    # A process that is being forked counts its parent's memory a second time.
    peak = max(sample.resident_megabytes for sample in profile.samples if sample.process_count <= process_count)
    print(f"peak resident memory of all processes: {peak:.0f} MB")
    print(f"per asset: {report_bytes / count:.0f} bytes of report, {database_bytes / count:.0f} bytes of database")


@app.command("batch-resume")
def measure_batch_resume(count: int = 100_000) -> None:
    """Time a resumed run and the gallery on an output directory with many finished assets."""
    with tempfile.TemporaryDirectory() as name:
        inputs, output = Path(name, "in").resolve(), Path(name, "out").resolve()
        _populate_finished_run(inputs, output, count)
        profile = profile_run(inputs, output)
        assert max(sample.process_count for sample in profile.samples) == 1, "the resumed run started a worker"
        usage = f"{profile.seconds:.1f} s, {profile.cpu_seconds:.1f} s of CPU time, {profile.peak_megabytes:.0f} MB"
        print(f"resume of {count:,} assets: {usage}")
        _time_gallery(output)


@app.command("large-files")
def measure_large_files(
    only: Annotated[str | None, typer.Option(help="scan.obj, bare.obj or splat.ply.")] = None,
) -> None:
    """Profile `canon run` on 500 MB OBJ files and 3 million splats. Fail if extra memory is 4 times a file's size."""
    writers: dict[str, Callable[[Path], None]] = {
        "scan.obj": partial(_write_dense_obj, size_bytes=LARGE_OBJ_BYTES),
        "bare.obj": partial(_write_dense_obj, size_bytes=LARGE_OBJ_BYTES, positions_only=True),
        "splat.ply": _write_splats,
    }
    if only not in (None, *writers):
        raise typer.BadParameter(f"{only!r} is not one of {', '.join(writers)}", param_hint="--only")
    ratios = []
    with tempfile.TemporaryDirectory() as directory:
        _write_dense_obj(path := Path(directory, "small.obj"), MEGABYTE)
        baseline_megabytes = _profile_file(path).peak_megabytes
        print(f"A small file takes {baseline_megabytes:,.0f} MB")
        for name in [only] if only else writers:
            writers[name](path := Path(directory, name))
            profile, megabytes = _profile_file(path), path.stat().st_size / MEGABYTE
            ratios.append((profile.peak_megabytes - baseline_megabytes) / megabytes)
            print(
                f"{name}: {megabytes:,.0f} MB in {profile.seconds:.0f} s ({profile.cpu_seconds:.0f} s of CPU time), "
                f"peak {profile.peak_megabytes:,.0f} MB: {ratios[-1]:.1f} times its size above the small file"
            )
    raise typer.Exit(int(max(ratios) >= MAX_MEMORY_RATIO))


def _write_subdivided_chair(path: Path, seed: int, min_face_count: int) -> Path:
    mesh = generate_model("chair", seed).mesh
    vertices, faces = mesh.vertices, mesh.faces
    assert faces is not None
    while len(faces) < min_face_count:
        face_indices = np.arange(min(len(faces), (min_face_count - len(faces) + 2) // 3))
        vertices, faces = trimesh.remesh.subdivide(vertices, faces, face_indices)
    write_glb(Mesh(vertices @ sample_random_rotation(np.random.default_rng(seed)).T, faces), path)
    return path


def _build_interface_commands(asset: Path, reference: Path, output: Path) -> dict[str, list]:
    output.mkdir()
    points = output / "points.csv"
    np.savetxt(points, trimesh.load_mesh(reference).vertices[:100], delimiter=",", header="x,y,z", comments="")
    script, blender = REPOSITORY_ROOT / "blender_scripts/batch_canon.py", find_blender_executable()
    run = [*CANON_COMMAND, "run", asset, "--out"]
    return {
        "canon --help": [*CANON_COMMAND, "--help"],
        "canon run": [*run, output / "run"],
        "canon run, resumed": [*run, output / "run"],
        "canon run --reference": [*run, output / "reference", "--reference", reference],
        "canon run --square-only": [*run, output / "square", "--square-only"],
        "canon run --method paper": [*run, output / "paper", "--reference", reference, "--method=paper"],
        **(
            {"batch_canon.py": [blender, "-b", "-P", script, "--", asset, "--out", output / "script"]}
            if blender
            else {}
        ),
        "canon reference add": [*CANON_COMMAND, "reference", "add", asset],
        "canon match": [*CANON_COMMAND, "match", reference, asset, "--points", points, "--out", output / "matched.csv"],
        "canon register": [*CANON_COMMAND, "register", asset, reference, "--out", output / "registered"],
        "Python, first call": [sys.executable, "-c", f"import canon_core; canon_core.canonicalize({str(asset)!r})"],
    }


def _time_solve_stages(engine: Engine, asset: Path) -> str:
    """Format the time of one solve, split into each Blender request, the encoder and the remainder."""
    stage_seconds: dict[str, float] = defaultdict(float)

    def patch_with_timer(owner: object, method_name: str, stage: str | None = None) -> Any:
        method = getattr(owner, method_name)

        def call_timed(argument: Any, **keywords: Any) -> Any:
            call_time = time.perf_counter()
            result = method(argument, **keywords)
            stage_seconds[stage or argument] += time.perf_counter() - call_time
            return result

        return mock.patch.object(owner, method_name, call_timed)

    with (
        patch_with_timer(engine.blender_client, "send_request"),
        patch_with_timer(engine.encoder, "embed_views", "encoder"),
    ):
        start_time = time.perf_counter()
        engine.solve(engine.open(asset))
        total_seconds = time.perf_counter() - start_time
    stage_seconds["geometry and other"] = total_seconds - sum(stage_seconds.values())
    return f"{total_seconds:6.2f} s: " + ", ".join(f"{stage} {seconds:.3f}" for stage, seconds in stage_seconds.items())


def _populate_finished_run(inputs: Path, output: Path, count: int) -> None:
    """Solve a few assets, then copy their inputs, outputs and database rows under other names."""
    names = [write_block_mesh(inputs / f"original{seed}.glb", seed).name for seed in range(SOLVED_ASSET_COUNT)]
    profile_run(inputs, output)
    with open_result_database(output) as database:
        originals = [(database.get_stored_task(name), database.get_record(name)) for name in names]
        plan = RunPlan(BatchJob((), output), Inventory((), ()), ReferenceResolver(None, None), database)
        with database.begin_transaction():
            for index in range(SOLVED_ASSET_COUNT, count):
                stored, record = originals[index % SOLVED_ASSET_COUNT]
                name = f"pack{index // ASSETS_PER_DIRECTORY:04}/model{index:07}.glb"
                for root in (inputs, output):
                    (root / name).parent.mkdir(exist_ok=True)
                    shutil.copyfile(root / record.input, root / name)
                task = replace(stored.task, asset=replace(stored.task.asset, files=(name,)))
                manifest = FileManifest(
                    {name: fingerprint_file(inputs / name)}, {name: fingerprint_file(output / name)}
                )
                record = replace(record, input=name, output=name, files=(name,))
                result = TaskResult(record, task.poses, stored.override_context, manifest)
                database.store_result(plan.compute_cache_key(task.asset, None), task, result)


def _time_gallery(output: Path) -> None:
    with open_page() as page:
        start_time = time.monotonic()
        with serve_gallery(output) as url:
            page.goto(url)
            page.locator("#list .name").first.wait_for()
            print(f"from starting `canon review` to the list on screen: {time.monotonic() - start_time:.2f} s")
            page.wait_for_function("() => document.querySelector('#after').naturalWidth")
            print(f"to the first thumbnail: {time.monotonic() - start_time:.2f} s")
            page.keyboard.press("z")
            wait_until_seen(page)
            start_time = time.monotonic()
            press_and_wait(page, "Enter")
            print(f"a 90° rotation, until the asset and the report are written: {time.monotonic() - start_time:.2f} s")
            press_and_wait(page, "u")
            expect(page.locator("[data-count=reviewed]")).to_have_text("0")


def _profile_file(path: Path) -> CommandProfile:
    output = Path(tempfile.mkdtemp(dir=path.parent))
    profile = profile_command([*CANON_COMMAND, "run", path, "--out", output, "--time-limit", "3000"])
    assert not np.allclose(read_report(output)[path.name]["rotation"], np.eye(3)), f"{path.name} was not rotated"
    return profile


def _build_rotated_chair() -> trimesh.Trimesh:
    mesh = generate_model("chair").mesh
    return trimesh.Trimesh(apply_transform(ROTATION_TRANSFORM, mesh.vertices), mesh.faces, process=False)


def _write_dense_obj(path: Path, size_bytes: int, *, positions_only: bool = False) -> None:
    """Write a chair whose triangles are each subdivided into a grid, by default with normals and UVs."""
    mesh, vertex_count = _build_rotated_chair(), 0
    face_count = size_bytes / (41 if positions_only else 109)  # measured bytes per face
    subdivisions = np.ceil(np.sqrt(mesh.area_faces / mesh.area * face_count)).clip(1).astype(int)
    with path.open("wb") as file:
        for (a, b, c), normal, n in zip(mesh.triangles, mesh.face_normals, subdivisions, strict=True):
            i, j = np.nonzero(np.add.outer(np.arange(n + 1), np.arange(n + 1)) <= n)
            index = np.zeros((n + 2, n + 2), int)
            index[i, j] = vertex_count + 1 + np.arange(len(i))
            lower = np.column_stack([index[i, j], index[i + 1, j], index[i, j + 1]])
            faces = np.vstack([lower, np.column_stack([lower[:, 1], index[i + 1, j + 1], lower[:, 2]])])
            faces = faces[faces.all(axis=1)]
            rows_by_format = {b"v %.6f %.6f %.6f\n": a + np.outer(i, b - a) / n + np.outer(j, c - a) / n}
            if positions_only:
                rows_by_format[b"f %d %d %d\n"] = faces
            else:
                rows_by_format[b"vt %.6f %.6f\n"] = np.column_stack([i, j]) / n
                rows_by_format[b"vn %.4f %.4f %.4f\n"] = np.tile(normal, (len(i), 1))
                rows_by_format[b"f" + b" %d/%d/%d" * 3 + b"\n"] = faces.repeat(3, axis=1)
            for line_format, rows in rows_by_format.items():
                file.write(line_format * len(rows) % tuple(rows.ravel().tolist()))
            vertex_count += len(i)


def _write_splats(path: Path) -> None:
    rows = make_splat_rows(LARGE_SPLAT_COUNT)
    rows["x"], rows["y"], rows["z"] = trimesh.sample.sample_surface(_build_rotated_chair(), len(rows), seed=0)[0].T
    path.write_bytes(make_splat_ply(rows))
