"""`Options`, `Setup` and `Placement` reject invalid values when they are created."""

import math
from pathlib import Path

import numpy as np
import pytest

from canon_core.errors import UsageError
from canon_core.options import Options, Placement, Setup


@pytest.mark.parametrize(
    ("settings_class", "name", "value", "allowed_values"),
    [
        (Options, "method", "Paper", "'auto', 'paper'"),
        (Options, "constraint", "keep_up", "'keep-up'"),
        (Options, "threshold", 85, "from 0 to 1"),
        (Options, "threshold", math.nan, "from 0 to 1"),
        (Options, "threshold", "0.5", "from 0 to 1"),
        (Options, "head", 3, "a path"),
        (Options, "library", "no", "True, False"),
        (Options, "parts", "leg", "strings"),
        (Options, "detector", True, "a model name"),
        (Options, "trust_pose", "false", "True, False"),
        (Setup, "blender", 4.2, "a path"),
        (Setup, "renderer", "EEVEE", "'cycles', 'eevee'"),
        (Setup, "device", "", "'auto'"),
        (Setup, "threads", -1, "at least 1"),
        (Setup, "threads", 1.5, "an integer"),
        (Setup, "time_limit", 0, "above 0"),
        (Setup, "time_limit", math.inf, "finite"),
        (Placement, "convention", "Unity", "'unity'"),
        (Placement, "up", "z", "'+z'"),
        (Placement, "group", "directory", "'folder'"),
        (Placement, "bake", "no", "True, False, None"),
        (Placement, "size", "2", "a number"),
    ],
)
def test_error_names_parameter_value_and_allowed_values(settings_class, name, value, allowed_values):
    with pytest.raises(UsageError) as raised:
        settings_class(**{name: value})
    message = str(raised.value)
    assert message.startswith(f"{name} must be ")
    assert message.endswith(f"not {value!r}")
    assert allowed_values in message


def test_boundary_values_and_numpy_scalars_are_accepted():
    assert Options(threshold=0).threshold == 0
    assert Options("paper", "keep-up", np.float32(1), Path("head"), parts=["leg"], trust_pose=np.False_).threshold == 1
    assert Setup(Path("blender"), "eevee", "cuda:1", np.int64(4), 1).threads == 4
