from pathlib import Path

import msgspec
import numpy as np
import pytest

from canon_core.options import Setup
from canon_core.service.messages import SnapshotMessage, convert_value
from canon_core.service.session import EngineSession

SNAPSHOT = {"path": "a.blend", "objects": ["Chair"], "frame": 3, "anchors": [["Chair", np.eye(4).tolist()]]}


def test_json_converts_to_engine_types():
    snapshot = convert_value(SNAPSHOT, SnapshotMessage).to_snapshot()
    assert (snapshot.path, snapshot.objects, snapshot.frame) == (Path("a.blend"), ("Chair",), 3)
    np.testing.assert_array_equal(snapshot.anchors["Chair"], np.eye(4))
    assert convert_value({"blender": "bin/blender"}, Setup) == Setup(blender=Path("bin/blender"))
    assert convert_value({"blender": None}, Setup) == Setup()


@pytest.mark.parametrize(
    ("asset", "options", "field"),
    [(SNAPSHOT, {"constraint": "keep_up"}, "constraint"), (SNAPSHOT | {"frame": "3"}, {}, "frame")],
)
def test_invalid_argument_is_rejected_by_field_name(asset, options, field):
    with pytest.raises(msgspec.ValidationError, match=field):
        EngineSession(Setup()).solve_pose(asset=asset, options=options, reference=None)
