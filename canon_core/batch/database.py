"""Stores an output directory's results, file fingerprints and review overrides in one SQLite file.

Transactions keep it consistent after a kill or a full disk. `report.jsonl` is generated from it.
"""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from canon_core.batch.report_file import ReportFile
from canon_core.batch.serialization import STORED_KEYS, decode_json, encode_json
from canon_core.batch.tasks import FileManifest, Task, TaskResult
from canon_core.errors import CanonError, UsageError
from canon_core.formats.fingerprints import FileFingerprint, compute_digest
from canon_core.formats.ownership import (
    DEFAULT_POLICY,
    RECORDS_DIRECTORY,
    STATE_DIRECTORY,
    Claim,
    OutputSource,
    OwnershipStore,
)
from canon_core.formats.staging import lock_output_directory, translate_disk_full_errors
from canon_core.pipeline.report import ObjectResult, ReportRecord, ReportStatus
from canon_core.pipeline.request import WHOLE_ASSET_NAME, OverrideContext, PoseOverride
from canon_core.pose import Pose

SCHEMA_VERSION = 1
DATABASE_PATH = Path(STATE_DIRECTORY, "ledger.sqlite")
MIGRATED_MARKER = RECORDS_DIRECTORY / "migrated"
BUSY_TIMEOUT_SECONDS = 60.0  # maximum wait for another process's transaction
FAILED_RANK = 2.0  # above any confidence, so that failed assets sort last

# File names are BLOBs, because they need not be valid Unicode.
# assets: `trail` is a FileManifest, `entry` a StoredTask, and `line` a ReportRecord, or null if the result is stale.
# choices: `piece` is a target name and `choice` a PoseOverride.
# cards: the gallery's index, with one row for each target.
SCHEMA = f"""
BEGIN;
CREATE TABLE assets (name BLOB PRIMARY KEY, source BLOB, key TEXT, status TEXT, trail TEXT, line TEXT, entry TEXT);
CREATE TABLE choices (name BLOB, piece BLOB, choice TEXT, PRIMARY KEY (name, piece));
CREATE TABLE cards (
    id TEXT PRIMARY KEY, name BLOB, piece BLOB, title TEXT, folder TEXT, state TEXT, rank REAL, snapped INTEGER
);
CREATE INDEX cards_by_name ON cards (name);
CREATE INDEX cards_by_rank ON cards (rank, title, id, state, snapped, folder);
CREATE INDEX cards_by_folder ON cards (folder, state, snapped);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""
# Tables by card id that a version 1 database may lack. They are created when it is opened.
OPTIONAL_TABLES = (
    "flags (id TEXT PRIMARY KEY) WITHOUT ROWID",
    "categories (id TEXT PRIMARY KEY, category TEXT, UNIQUE (category, id)) WITHOUT ROWID",
)


class CachedResult(NamedTuple):
    """The part of a stored result that determines whether it is still valid."""

    cache_key: str
    status: ReportStatus
    manifest: FileManifest
    is_reported: bool


@dataclass(frozen=True, eq=False)
class StoredTask:
    """A task with its solved poses, which reproduces the result without solving."""

    task: Task
    override_context: OverrideContext | None


class ResultDatabase:
    """Results by asset name. Modify it only inside `lock_migrated_directory` and `begin_transaction`."""

    def __init__(self, output_directory: Path, connection: sqlite3.Connection) -> None:
        self.output_directory = output_directory
        self.connection = connection

    def begin_transaction(self) -> sqlite3.Connection:
        """Return a context manager that commits on success and rolls back on an exception."""
        return self.connection

    def is_empty(self) -> bool:
        """Return whether no result is stored."""
        return self.connection.execute("SELECT 1 FROM assets").fetchone() is None

    def get_cached_result(self, name: str) -> CachedResult | None:
        """Return the asset's cache entry, or None if it was never processed."""
        query = "SELECT key, status, trail, line IS NOT NULL FROM assets WHERE name = ?"
        row = self.connection.execute(query, [os.fsencode(name)]).fetchone()
        return None if row is None else CachedResult(row[0], row[1], _decode_manifest(row[2]), row[3])

    def get_stored_task(self, name: str) -> StoredTask:
        """Return the asset's last task."""
        row = self.connection.execute("SELECT entry FROM assets WHERE name = ?", [os.fsencode(name)]).fetchone()
        return decode_json(row[0], StoredTask)

    def get_record(self, name: str) -> ReportRecord:
        """Return the asset's report record."""
        row = self.connection.execute("SELECT line FROM assets WHERE name = ?", [os.fsencode(name)]).fetchone()
        return decode_json(row[0], ReportRecord)

    def iter_sources(self) -> Iterator[tuple[str, str]]:
        """Yield the name and the input path of every asset."""
        for name, source in self.connection.execute("SELECT name, source FROM assets"):
            yield os.fsdecode(name), os.fsdecode(source)

    def get_overrides(self, name: str) -> dict[str, PoseOverride]:
        """Return the asset's overrides by target name, including stale ones."""
        rows = self.connection.execute("SELECT piece, choice FROM choices WHERE name = ?", [os.fsencode(name)])
        return {os.fsdecode(target_name): decode_json(text, PoseOverride) for target_name, text in rows}

    def store_result(self, cache_key: str, task: Task, result: TaskResult) -> str:
        """Store `result`, and return its report line."""
        name, source = os.fsencode(task.asset.name), os.fsencode(task.asset.paths[0])
        solved = replace(task, output_directory=None, poses=result.poses, overrides={}, write_policy=DEFAULT_POLICY)
        line, stored_task = encode_json(result.record), encode_json(StoredTask(solved, result.override_context))
        row = [name, source, cache_key, result.record.status, encode_json(result.manifest), line, stored_task]
        self.connection.execute("INSERT OR REPLACE INTO assets VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        self.store_cards(result.record, result.poses)
        return line

    def store_cards(self, record: ReportRecord, poses: dict[str, Pose]) -> None:
        """Replace the asset's rows in the gallery's index.

        The rank is the solver's confidence, so a review does not reorder the list.
        """
        name, display_name = os.fsencode(record.input), to_display_name(record.input)
        self._delete_cards(name)
        parts: dict[str, ObjectResult | ReportRecord] = {part.name: part for part in record.parts}
        for target_name, target in (parts or {WHOLE_ASSET_NAME: record}).items():
            card_id = compute_digest(record.input, target_name)
            state = "reviewed" if target.reviewed else target.status
            row = (
                card_id,
                name,
                os.fsencode(target_name),
                f"{display_name} › {to_display_name(target_name)}" if parts else display_name,
                display_name.rpartition("/")[0],
                "review" if state != "failed" and self.is_flagged(card_id) else state,
                poses[target_name].confidence if poses else FAILED_RANK,
                target.snapped,
            )
            self.connection.execute("INSERT INTO cards VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            if target.category:
                category = to_display_name(target.category)
                self.connection.execute("INSERT OR REPLACE INTO categories VALUES (?, ?)", [card_id, category])

    def is_flagged(self, card_id: str) -> bool:
        """Return whether a reviewer has flagged the card, which lists it under `review` whatever its status."""
        return self.connection.execute("SELECT 1 FROM flags WHERE id = ?", [card_id]).fetchone() is not None

    def store_flag(self, card_id: str, is_flagged: bool) -> None:
        """Set or clear the card's flag. The next `store_cards` or `store_result` updates its state."""
        query = "INSERT OR IGNORE INTO flags VALUES (?)" if is_flagged else "DELETE FROM flags WHERE id = ?"
        self.connection.execute(query, [card_id])

    def store_override(self, name: str, target_name: str, override: PoseOverride | None) -> None:
        """Replace the target's override, or delete it if `override` is None."""
        key = [os.fsencode(name), os.fsencode(target_name)]
        if override is None:
            self.connection.execute("DELETE FROM choices WHERE name = ? AND piece = ?", key)
        else:
            self.connection.execute("INSERT OR REPLACE INTO choices VALUES (?, ?, ?)", [*key, encode_json(override)])

    def store_manifest(self, name: str, manifest: FileManifest) -> None:
        """Replace the asset's file fingerprints."""
        query = "UPDATE assets SET trail = ? WHERE name = ?"
        self.connection.execute(query, [encode_json(manifest), os.fsencode(name)])

    def invalidate_results(self, names: Iterable[str]) -> None:
        """Remove assets from the report and the gallery, but keep their poses and overrides."""
        for name in map(os.fsencode, names):
            self.connection.execute("UPDATE assets SET line = NULL WHERE name = ?", [name])
            self._delete_cards(name)

    def read_report_lines(self) -> Iterator[bytes]:
        """Yield one newline-terminated line for each asset, sorted by name."""
        rows = self.connection.execute("SELECT CAST(line AS BLOB) FROM assets WHERE line IS NOT NULL ORDER BY name")
        return (line + b"\n" for (line,) in rows)

    def claim_outputs(self) -> None:
        """Create ownership records from the fingerprints of the output files."""
        store = OwnershipStore(self.output_directory)
        for name, source, manifest_text in self.connection.execute("SELECT name, source, trail FROM assets"):
            asset_name, manifest = os.fsdecode(name), _decode_manifest(manifest_text)
            root = Path(os.fsdecode(source)).parents[asset_name.count("/")]
            for output_name, fingerprint in manifest.outputs.items():
                source_name = output_name if output_name in manifest.inputs else asset_name
                claim = Claim(OutputSource(str(root / source_name), manifest.inputs[source_name]), fingerprint.digest)
                store.write_claims(output_name, [*store.read_claims(output_name), claim])
        ReportFile(self.output_directory).claim_if_generated(self.read_report_lines())

    def _delete_cards(self, name: bytes) -> None:
        self.connection.execute("DELETE FROM categories WHERE id IN (SELECT id FROM cards WHERE name = ?)", [name])
        self.connection.execute("DELETE FROM cards WHERE name = ?", [name])


@contextmanager
def open_result_database(output_directory: Path, *, create: bool = False) -> Iterator[ResultDatabase]:
    """Open the database of `output_directory`, and convert SQLite's errors in the block to CanonError."""
    path = output_directory / DATABASE_PATH
    if not create and not path.is_file():
        raise UsageError(f"{output_directory} is not the output directory of a `canon run`")
    advice = "Delete it to start over, which discards the poses set in review"
    try:
        with (
            translate_disk_full_errors(),
            closing(sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False)) as connection,
        ):
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version == 0 and create:
                connection.executescript(SCHEMA)
            elif version == 0:
                raise UsageError(f"the run into {output_directory} was stopped before its first result: run it again")
            elif version != SCHEMA_VERSION:
                raise UsageError(f"{path} has schema version {version}, expected {SCHEMA_VERSION}. {advice}")
            _create_optional_tables(connection)
            yield ResultDatabase(output_directory, connection)
    except sqlite3.OperationalError as error:  # SQLite has no error code for an exceeded quota
        raise CanonError(f"{path} cannot be used ({error}): the disk may be full, over quota or read-only") from None
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        raise UsageError(f"{path} is corrupt. {advice}") from None


@contextmanager
def lock_migrated_directory(output_directory: Path) -> Iterator[None]:
    """Lock `output_directory`. If it has a database but no ownership records, create them once."""
    marker = output_directory / MIGRATED_MARKER
    with lock_output_directory(output_directory):
        if not marker.exists():
            with translate_disk_full_errors():
                if (output_directory / DATABASE_PATH).is_file():
                    with open_result_database(output_directory, create=True) as database:
                        database.claim_outputs()
                marker.parent.mkdir(exist_ok=True)
                marker.touch()
        yield


def to_display_name(name: str) -> str:
    """Return a file name as valid Unicode, with undecodable bytes replaced."""
    return os.fsencode(name).decode(errors="replace")


def _decode_manifest(text: str) -> FileManifest:
    """Decode five times as fast as `decode_json`, because a resume does this for every asset."""
    fields, keys = json.loads(text), STORED_KEYS["FileManifest"]
    inputs, outputs = (
        {name: FileFingerprint(*values) for name, values in fields[keys[field]].items()}
        for field in ("inputs", "outputs")
    )
    return FileManifest(inputs, outputs, fields[keys["has_missing_sidecars"]])


def _create_optional_tables(connection: sqlite3.Connection) -> None:
    """Create the missing tables. They are temporary in a read-only database, which can still be browsed."""
    for definition in OPTIONAL_TABLES:
        try:
            connection.execute(f"CREATE TABLE IF NOT EXISTS {definition}")
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
                raise
            connection.execute(f"CREATE TEMP TABLE {definition}")
