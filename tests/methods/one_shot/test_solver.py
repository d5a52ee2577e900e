"""`--method paper` through the engine, with real renders and the real encoder."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from plyfile import PlyData
from typer.testing import CliRunner

from canon_core.cli import app
from canon_core.errors import AssetError, UsageError
from canon_core.geometry.rotations import (
    UP_AXIS,
    compute_rotation_angle,
    rotation_from_axis_angle,
    sample_random_rotation,
)
from canon_core.methods.one_shot import segmentation, visualization
from canon_core.methods.one_shot.hypotheses import HEADING_ROTATIONS
from canon_core.methods.one_shot.solver import score_part_alignment
from canon_core.options import Options
from canon_core.perception.detection import Detection, compute_bounding_box
from canon_core.perception.text_detector import GroundingDetector
from canon_core.sources import RotatedSource
from canon_core.synthetic import generate_model, write_glb

PAPER_OPTIONS = Options("paper")
INPUT_ROTATION = sample_random_rotation(np.random.default_rng(1))
ANIMAL = generate_model("animal", 1).mesh
VERTEX_GROUPS_SCRIPT = """
import sys, bpy, numpy as np
data = np.load(sys.argv[1])
bpy.ops.wm.read_factory_settings(use_empty=True)
mesh = bpy.data.meshes.new("animal")
mesh.from_pydata(data["vertices"].tolist(), [], data["faces"].tolist())
animal = bpy.data.objects.new("animal", mesh)
bpy.context.scene.collection.objects.link(animal)
for name in ("Head", "Leg", "Empty"):
    animal.vertex_groups.new(name=name).add(data[name].tolist(), 1, "REPLACE")
bpy.ops.wm.save_as_mainfile(filepath=sys.argv[2])
"""


def compute_angle_degrees(first, second):
    return np.degrees(compute_rotation_angle(first, second))


@pytest.fixture(scope="module")
def reference(engine):
    return engine.reference(generate_model("animal", 0).mesh, "animal")


def test_solve_recovers_random_rotation(engine, reference):
    pose = engine.solve(engine.open(RotatedSource(ANIMAL, INPUT_ROTATION)), PAPER_OPTIONS, reference)
    assert compute_angle_degrees(pose.rotation @ INPUT_ROTATION, np.eye(3)) < 10
    assert (pose.method, pose.detector, pose.reference, pose.head) == ("paper", "transfer", "animal", None)
    assert sum(candidate.confidence for candidate in (pose, *pose.alternatives)) <= 1 + 1e-9


def test_result_is_equivariant_to_reference_rotation(engine):
    target_rotation = rotation_from_axis_angle(np.eye(3)[0], 0.3) @ rotation_from_axis_angle(UP_AXIS, 2.0)
    rotated_reference = engine.reference(RotatedSource(generate_model("chair", 0).mesh, target_rotation), "chair")
    pose = engine.solve(
        engine.open(RotatedSource(generate_model("chair", 1).mesh, INPUT_ROTATION)), PAPER_OPTIONS, rotated_reference
    )
    assert compute_angle_degrees(pose.rotation @ INPUT_ROTATION, target_rotation) < 10


def test_keep_up_changes_only_heading(engine, reference):
    heading = rotation_from_axis_angle(UP_AXIS, 2.5)
    pose = engine.solve(
        engine.open(RotatedSource(ANIMAL, heading)), replace(PAPER_OPTIONS, constraint="keep-up"), reference
    )
    assert compute_angle_degrees(pose.rotation @ heading, np.eye(3)) < 10
    assert_allclose([candidate.rotation[2] for candidate in (pose, *pose.alternatives)] - UP_AXIS, 0, atol=1e-12)


def test_up_only_gives_smallest_rotation(engine, reference):
    pose = engine.solve(
        engine.open(RotatedSource(ANIMAL, INPUT_ROTATION)), replace(PAPER_OPTIONS, constraint="up-only"), reference
    )
    assert (pose.rotation @ INPUT_ROTATION)[2, 2] > np.cos(np.radians(10))
    assert compute_rotation_angle(pose.rotation, np.eye(3)) == pytest.approx(np.arccos(pose.rotation[2, 2]))


def test_part_gaussians_score_hypotheses_of_default_method(engine, reference):
    options, asset = Options(constraint="keep-up", detector="transfer"), engine.open(ANIMAL)
    reference_parts = segmentation.get_reference_parts(engine.patch_extractor, reference, options)
    logits = score_part_alignment(asset, options, reference_parts, HEADING_ROTATIONS)
    assert logits[0] > logits[1:].max() + 2
    pose = engine.solve(asset, options, reference)
    assert (pose.method, pose.detector) == ("auto", "transfer")


class PartialDetectorStub:
    """Detect the first `detected_count` parts in the upper half of each view, and never the others."""

    name, parts, image_size = "stub", ("back", "wing"), 32

    def __init__(self, detected_count):
        self.detected_count = detected_count

    def detect_parts(self, views):
        masks = views.mask & (np.arange(32) < 16)[:, None]
        return [
            Detection(view_index, part_index, compute_bounding_box(masks[view_index]), masks[view_index], 0.9)
            for view_index, part_index in np.ndindex(len(masks), self.detected_count)
        ]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("detected_count", "note"), [(1, "detected in no view of the asset: wing"), (0, "no part was detected")]
)
def test_undetected_parts_give_review_and_finite_values(engine, monkeypatch, tmp_path, detected_count, note):
    monkeypatch.setattr(segmentation, "create_detector", lambda *_: PartialDetectorStub(detected_count))
    asset, reference = engine.open(RotatedSource(ANIMAL, INPUT_ROTATION)), engine.reference(ANIMAL, "itself")
    pose = engine.solve(asset, replace(PAPER_OPTIONS, threshold=0), reference)
    assert pose.status == "review"
    assert any(note in text for text in pose.notes)
    assert compute_angle_degrees(pose.rotation @ INPUT_ROTATION, np.eye(3)) < 10
    assert np.isfinite(
        [[candidate.confidence, *candidate.rotation.flat] for candidate in (pose, *pose.alternatives)]
    ).all()
    keep_up_options = replace(PAPER_OPTIONS, constraint="keep-up")
    reference_parts = segmentation.get_reference_parts(engine.patch_extractor, reference, keep_up_options)
    assert np.isfinite(score_part_alignment(asset, keep_up_options, reference_parts, HEADING_ROTATIONS)).all()
    if not detected_count:
        visualization.save_parts_figure(
            asset, engine.detect_parts(asset, keep_up_options, reference), tmp_path / "nothing.png"
        )


def test_named_parts_use_text_detector(engine, reference, small_detector, monkeypatch):
    monkeypatch.setattr(GroundingDetector, "image_size", 64)
    directory = small_detector("grounding-dino")
    options = Options("paper", "keep-up", parts=("leg", "tail"), detector=directory)
    pose = engine.solve(engine.open(ANIMAL), options, reference)
    assert pose.detector == directory
    assert segmentation.get_reference_parts(engine.patch_extractor, reference, options).detector.parts == (
        "leg",
        "tail",
    )
    assert_allclose(pose.rotation @ pose.rotation.T, np.eye(3), atol=1e-9)


def test_missing_reference_and_part_names_are_reported(engine):
    asset = engine.open(ANIMAL)
    with pytest.raises(AssetError, match="needs a reference"):
        engine.solve(asset, PAPER_OPTIONS)
    with pytest.raises(UsageError, match="needs part names"):
        engine.solve(asset, replace(PAPER_OPTIONS, detector="owlv2"), engine.reference(ANIMAL, "thing.glb"))


def test_reference_vertex_groups_define_parts(engine, tmp_path):
    model = generate_model("animal", 0)
    vertices, faces = model.mesh.vertices, model.mesh.faces
    groups = {
        name: np.unique(faces[model.face_part_indices == model.part_names.index(name.lower())])
        for name in ("Head", "Leg")
    }
    np.savez(tmp_path / "mesh.npz", vertices=vertices, faces=faces, Empty=np.empty(0, int), **groups)
    subprocess.run(
        [sys.executable, "-c", VERTEX_GROUPS_SCRIPT, tmp_path / "mesh.npz", tmp_path / "animal.blend"], check=True
    )
    reference, asset = engine.reference(tmp_path / "animal.blend", "animal.blend"), engine.open(ANIMAL)
    options = replace(PAPER_OPTIONS, constraint="keep-up")

    parts = engine.detect_parts(asset, options, reference)
    assert parts.names == ("Head", "Leg")
    head, leg = parts.gaussians.mean
    assert head[1] < leg[1] - 0.4 and head[2] > leg[2] + 0.4
    assert (parts.confidence.sum(axis=1) < 0.5).mean() > 0.25  # the body is in neither group
    with pytest.raises(AssetError, match="no vertex group named 'wing'"):
        engine.detect_parts(asset, replace(options, detector="transfer", parts=("head", "wing")), reference)


def test_parts_command_writes_colored_mesh_and_figure(tmp_path):
    write_glb(ANIMAL, tmp_path / "dog.glb")
    result = CliRunner().invoke(app, ["parts", str(tmp_path / "dog.glb"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 0, result.output
    vertex_data = PlyData.read(tmp_path / "out" / "dog.parts.ply")["vertex"]
    points, colors = (
        np.column_stack([vertex_data[name] for name in names]) for names in ("xyz", ("red", "green", "blue"))
    )
    assert_allclose([points.min(0), points.max(0)], [ANIMAL.vertices.min(0), ANIMAL.vertices.max(0)], atol=1e-5)
    foot, nose = colors[points[:, 2].argmin()], colors[points[:, 1].argmin()]
    assert len(np.unique(colors, axis=0)) >= 6 and (foot != nose).any()
    with Image.open(tmp_path / "out" / "dog.parts.png") as image:
        assert np.asarray(image).std() > 20


def test_parts_command_does_not_overwrite_reference(tmp_path):
    for name in ("dog.glb", "dog.parts.ply"):
        (tmp_path / name).write_text("user data")
    flags = ["--out", str(tmp_path), "--reference", str(tmp_path / "dog.parts.ply")]
    assert "overwrite the input" in str(CliRunner().invoke(app, ["parts", str(tmp_path / "dog.glb"), *flags]).exception)
