"""`--references` selects a reference by the predicted category if no directory names one."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from canon_core.batch.references import ReferenceResolver
from canon_core.batch.task_runner import TaskRunner
from canon_core.batch.tasks import Task
from canon_core.formats.discovery import AssetFiles
from canon_core.methods.multiview import solver
from canon_core.options import Options, Placement
from tests.support.batch import write_block_mesh


def test_predicted_category_selects_reference_and_size(engine, tmp_path, monkeypatch):
    reference_path = write_block_mesh(tmp_path / "references/Chair.ply", seed=1)
    reference = trimesh.load(reference_path)
    reference.copy().apply_scale(40).export(tmp_path / "a.ply")
    files = ReferenceResolver(None, reference_path.parent).category_references
    asset, placement = AssetFiles(tmp_path, ("a.ply",)), Placement(size="reference")
    task, runner = Task(asset, Options(), placement, None, category_references=files), TaskRunner(engine)

    monkeypatch.setattr(solver, "predict_category", lambda *_: ("chair", 0.9))
    result = runner.process_task(task)
    assert (result.record.reference, result.record.category) == ("Chair.ply", "chair")
    assert np.cbrt(np.linalg.det(result.record.transform)) == pytest.approx(1 / 40, rel=0.01)
    from_stored_poses = runner.process_task(replace(task, poses=result.poses))
    np.testing.assert_array_equal(from_stored_poses.record.transform, result.record.transform)

    monkeypatch.setattr(solver, "predict_category", lambda *_: (None, 0.2))
    record = runner.process_task(task).record
    assert (record.reference, record.category) == (None, None)
    assert "the size was not changed, because the asset has no reference" in record.notes
