"""The solver's flags reach the engine."""

import pytest
from typer.testing import CliRunner

from canon_core.batch import run as batch_run
from canon_core.cli import app
from canon_core.evaluation import runner
from canon_core.options import Options
from tests.support import format_samples
from tests.support.formats import write_files


class InterceptedCall(Exception):
    """Stops a command, and carries the arguments of the intercepted call."""


def intercept_call(*arguments):
    raise InterceptedCall(*arguments)


@pytest.mark.parametrize(("flags", "trust_pose"), [([], True), (["--ignore-input-pose"], False)])
@pytest.mark.parametrize("command", ["run", "evaluate"])
def test_ignore_input_pose_sets_trust_pose(tmp_path, monkeypatch, command, flags, trust_pose):
    write_files(tmp_path, {"in/wedge/a.off": format_samples.make_off()})
    monkeypatch.setattr(batch_run, "run_batch", lambda job, reporter: intercept_call(job.options))
    monkeypatch.setattr(runner, "run_trials", intercept_call)
    arguments = [command, str(tmp_path / "in"), "--out", str(tmp_path / "out"), *flags]
    with pytest.raises(InterceptedCall) as call:
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert Options(trust_pose=trust_pose) in [value for value in call.value.args if isinstance(value, Options)]
