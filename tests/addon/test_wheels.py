"""Run the tests in `in_blender` with the extension installed in a bpy wheel, and report each one separately.

All selected tests share one process for each interpreter. CANON_TEST_WHEELS lists interpreters with other wheels.
"""

import functools
import importlib.util
import json
import os
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.support.blender import IN_BLENDER_DIRECTORY, REPOSITORY_ROOT, make_blender_environment

PYTHONS = os.environ.get("CANON_TEST_WHEELS", "").split() or (
    [sys.executable] if importlib.util.find_spec("bpy") else []
)


def run_inner_pytest(python, arguments, environment):
    """Run pytest without the outer configuration, which imports the core."""
    directory = IN_BLENDER_DIRECTORY
    flags = [f"--config-file={os.devnull}", f"--rootdir={directory}", f"--confcutdir={directory}", "-pno:cacheprovider"]
    command = [python, "-m", "pytest", "-q", *flags, *arguments]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, env=environment, capture_output=True, text=True)


def collect_test_cases():
    for python in PYTHONS:
        process = run_inner_pytest(
            python, ["--collect-only", IN_BLENDER_DIRECTORY], os.environ | {"CANON_TEST_DATA": ""}
        )
        assert process.returncode == 0, process.stdout + process.stderr
        for node_id in (line for line in process.stdout.splitlines() if "::" in line):
            yield pytest.param(python, node_id, id=node_id if python == sys.executable else f"{python}-{node_id}")


@pytest.fixture(scope="module")
def run_selected_tests(request, built_extension, tmp_path_factory):
    """A cached function from an interpreter to its finished process and its phase reports by node id."""

    @functools.cache
    def run_tests(python):
        cases = [
            item.callspec.params for item in request.session.items if getattr(item, "function", None) is test_in_blender
        ]
        paths = [f"{IN_BLENDER_DIRECTORY}/{case['node_id']}" for case in cases if case["python"] == python]
        home = tmp_path_factory.mktemp("wheel")
        log_path = home / "reports.jsonl"
        log_path.touch()
        environment = make_blender_environment(built_extension, home) | {"CANON_TEST_REPORTS": str(log_path)}
        process = run_inner_pytest(python, [f"--basetemp={home / 'inner'}", *paths], environment)
        reports = defaultdict(dict)
        for report in map(json.loads, log_path.read_text().splitlines()):
            reports[report["node_id"]][report["phase"]] = report
        return process, reports

    return run_tests


@pytest.mark.parametrize(("python", "node_id"), list(collect_test_cases()))
def test_in_blender(python, node_id, run_selected_tests):
    process, reports = run_selected_tests(python)
    for report in reports[node_id].values():
        if report["outcome"] != "passed":
            (pytest.skip if report["outcome"] == "skipped" else pytest.fail)(report["text"])
    is_complete = "teardown" in reports[node_id] and process.returncode in (
        pytest.ExitCode.OK,
        pytest.ExitCode.TESTS_FAILED,
    )
    assert is_complete, f"Blender exited with status {process.returncode}:\n{process.stdout}{process.stderr}"
