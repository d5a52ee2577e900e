import platformdirs
import pytest

from canon_core.common import paths


@pytest.mark.parametrize("xdg_value", ["", "relative/path", "/absolute/path"])
def test_default_directories_match_platformdirs(monkeypatch, xdg_value):
    monkeypatch.delenv("CANON_HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", xdg_value)
    monkeypatch.setenv("XDG_DATA_HOME", xdg_value)
    assert paths.get_cache_directory() == platformdirs.user_cache_path("canon", appauthor=False)
    assert paths.get_data_directory() == platformdirs.user_data_path("canon", appauthor=False)


def test_canon_home_overrides_both_directories(monkeypatch, tmp_path):
    monkeypatch.setenv("CANON_HOME", str(tmp_path))
    assert (paths.get_data_directory(), paths.get_cache_directory()) == (tmp_path, tmp_path / "cache")
