import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.support.stored_formats import VERSION_1


@pytest.fixture
def run_directory(tmp_path):
    """A copy of the stored run: `input`, `scenes`, `references`, and `output` with its database."""
    root = shutil.copytree(VERSION_1 / "run", tmp_path / "run")
    script = (VERSION_1 / "database.sql").read_text(encoding="utf-8").replace("{root}", root.as_posix())
    (root / "output/.canon").mkdir()
    with closing(sqlite3.connect(root / "output/.canon/ledger.sqlite")) as database:
        database.executescript(script)
    return root
