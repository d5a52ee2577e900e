from pathlib import Path

import pytest

from canon_core.common import filesystem


def test_staging_directory_has_default_permissions_and_is_deleted(tmp_path):
    (tmp_path / "plain").mkdir()
    with filesystem.open_staging_directory(tmp_path) as directory:
        (directory / "file").touch()
        assert directory.stat().st_mode == (tmp_path / "plain").stat().st_mode  # mode 0o700 sets the ACL on Windows
    assert not directory.exists()


@pytest.mark.parametrize(("failure_count", "expected_text"), [(2, "new"), (3, "old")])
def test_replace_file_retries_while_target_is_open(tmp_path, monkeypatch, failure_count, expected_text):
    source, target, replace = tmp_path / "source", tmp_path / "target", Path.replace
    source.write_text("new")
    target.write_text("old")
    failures = [PermissionError("open in another process")] * failure_count

    def replace_unless_open(path, destination):
        if failures:
            raise failures.pop()
        return replace(path, destination)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    monkeypatch.setattr(filesystem, "REPLACE_RETRY_DELAYS_SECONDS", (0, 0))
    if expected_text == "old":
        with pytest.raises(PermissionError):
            filesystem.replace_file(source, target)
    else:
        filesystem.replace_file(source, target)
    assert target.read_text() == expected_text
