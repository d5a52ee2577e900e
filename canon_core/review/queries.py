"""Reads the gallery's cards from the result database, one page at a time."""

import os
import unicodedata
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

from canon_core.batch.database import CachedResult, ResultDatabase, StoredTask, to_display_name
from canon_core.batch.references import ReferenceFile
from canon_core.common.types import Array
from canon_core.errors import CanonError
from canon_core.formats.fingerprints import compute_digest
from canon_core.pipeline.report import ReportRecord
from canon_core.pose import Alternative, Pose

CardState = Literal["review", "ok", "reviewed", "failed"]

PAGE_SIZE = 40  # cards: a few screens of the list
MAX_SUGGESTED_DIRECTORIES = 500  # those with the most cards; any other can be typed
INPUT_CHANGED_MESSAGE = "The input {path} has changed or moved since the run. Restore it, or run Canon again."


@dataclass(frozen=True)
class CardFilter:
    """The query parameters of a card list. `directory` includes its subdirectories."""

    state: CardState | None = None
    directory: str = ""
    snapped: bool | None = None
    search: str = ""
    """Words that the title must all contain, in any case."""
    category: str = ""
    start_rank: float = -1.0
    start_title: str = ""
    start_id: str = ""
    """With `start_rank` and `start_title`, the sort key at which the page starts. That card need not exist."""


@dataclass(frozen=True, eq=False)
class Card:
    """An asset, or one of its objects under `--each`. Rotations (3, 3) are in the solver's axes."""

    id: str
    title: str
    rank: float
    state: CardState
    is_flagged: bool
    category: str | None
    snapped: bool
    error: str | None
    notes: tuple[str, ...]
    is_written: bool
    reference: str | None
    reference_digest: str | None
    revision: str
    """Changes whenever the rendered images would, so that the browser can cache them."""
    version: str
    """A digest of the revision, the poses and the flag. A decision applies only to the version that it names."""
    rotation: Array | None
    candidates: tuple[Alternative, ...]
    symmetry: str
    override_count: int
    """The number of changes that can be undone."""


def locate_card(database: ResultDatabase, card_id: str) -> tuple[str, str]:
    """Return a card's asset name and target name."""
    row = database.connection.execute("SELECT name, piece FROM cards WHERE id = ?", [card_id]).fetchone()
    if row is None:
        raise CanonError("A later run removed this asset from the report.")
    return os.fsdecode(row[0]), os.fsdecode(row[1])


def list_candidates(pose: Pose) -> tuple[Alternative, ...]:
    """Return the solver's result, followed by its alternatives."""
    return Alternative(pose.rotation, pose.confidence), *pose.alternatives


def get_override_history(database: ResultDatabase, stored: StoredTask, target_name: str) -> tuple[Array, ...]:
    """Return the valid rotations that a reviewer set for a target, oldest first."""
    if stored.override_context is None:
        return ()
    return stored.override_context.get_history(database.get_overrides(stored.task.asset.name).get(target_name))


def get_reference_file(stored: StoredTask, record: ReportRecord) -> ReferenceFile | None:
    """Return the reference that the asset's directory or predicted category selected."""
    task = stored.task
    return task.reference or next((file for file in task.category_references if file.name == record.reference), None)


def compute_revision(cached: CachedResult) -> str:
    """Return a digest of the options and input files of a result."""
    return compute_digest(cached.cache_key, *(file.digest for file in cached.manifest.inputs.values()))


def load_card(database: ResultDatabase, card_id: str) -> Card | None:
    """Return one card, or None if a later run removed it. That of a failed asset has no rotation or candidates."""
    query = """
        SELECT name, piece, title, rank, state, snapped, category FROM cards LEFT JOIN categories USING (id)
        WHERE id = ?
    """
    if (row := database.connection.execute(query, [card_id]).fetchone()) is None:
        return None
    name, target_name = os.fsdecode(row[0]), os.fsdecode(row[1])
    title, rank, state, snapped, category = row[2:]
    record, stored, cached = database.get_record(name), database.get_stored_task(name), database.get_cached_result(name)
    assert cached is not None
    pose, history = stored.task.poses.get(target_name), get_override_history(database, stored, target_name)
    rotations = () if pose is None else (pose.rotation, *history)
    revision, is_flagged = compute_revision(cached), database.is_flagged(card_id)
    reference = get_reference_file(stored, record)
    return Card(
        id=card_id,
        title=title,
        rank=rank,
        state=state,
        is_flagged=is_flagged,
        category=category,
        snapped=bool(snapped),
        error=record.error and to_display_name(record.error),
        notes=tuple(map(to_display_name, record.notes)),
        is_written=record.output is not None,
        reference=to_display_name(reference.name) if reference else None,
        reference_digest=reference.digest if reference else None,
        revision=revision,
        # Adding 0.0 normalizes -0.0, which storing an override does not preserve.
        version=compute_digest(revision, str(is_flagged), *(str((matrix + 0.0).tolist()) for matrix in rotations)),
        rotation=rotations[-1] if rotations else None,
        candidates=() if pose is None else list_candidates(pose),
        symmetry="none" if pose is None else pose.symmetry,
        override_count=len(history),
    )


def query_cards(database: ResultDatabase, card_filter: CardFilter) -> tuple[list[Card], dict[str, object] | None]:
    """Return a page of cards in order of increasing confidence, and the `start_*` values of the next page, if any."""
    query = f"""
        SELECT rank, title, id FROM cards INDEXED BY cards_by_rank WHERE {_prepare_filter(database, card_filter)}
        AND (:state IS NULL OR state = :state) AND (rank, title, id) >= (:start_rank, :start_title, :start_id)
        ORDER BY rank, title, id LIMIT {PAGE_SIZE + 1}
    """
    rows = database.connection.execute(query, asdict(card_filter)).fetchall()
    cards = [card for *_, card_id in rows[:PAGE_SIZE] if (card := load_card(database, card_id))]
    if len(rows) <= PAGE_SIZE:
        return cards, None
    return cards, dict(zip(("start_rank", "start_title", "start_id"), rows[-1], strict=True))


def count_cards_by_state(database: ResultDatabase, card_filter: CardFilter) -> dict[CardState, int]:
    """Count the cards of each state that match the filter, apart from its `state` and `start_*`."""
    query = f"SELECT state, count(*) FROM cards WHERE {_prepare_filter(database, card_filter)} GROUP BY state"
    return dict(database.connection.execute(query, asdict(card_filter)))


def find_input_root(database: ResultDatabase, card_id: str) -> Path | None:
    """Return the input directory of a card, or None if a later run removed it."""
    row = database.connection.execute("SELECT name FROM cards WHERE id = ?", [card_id]).fetchone()
    return None if row is None else database.get_stored_task(os.fsdecode(row[0])).task.asset.root


def find_input_error(database: ResultDatabase, card_id: str) -> str | None:
    """Return a message if an input of the card is missing or has another size. Reads no input, so it can be polled."""
    row = database.connection.execute("SELECT name FROM cards WHERE id = ? AND state != 'failed'", [card_id]).fetchone()
    if row is None or (cached := database.get_cached_result(name := os.fsdecode(row[0]))) is None:
        return None
    root = database.get_stored_task(name).task.asset.root
    for input_name, fingerprint in cached.manifest.inputs.items():
        path = root / input_name
        if not path.is_file() or path.stat().st_size != fingerprint.size:
            return INPUT_CHANGED_MESSAGE.format(path=to_display_name(str(path)))
    return None


def list_categories(database: ResultDatabase) -> list[str]:
    """Return the categories that have a card, sorted by name."""
    return [name for (name,) in database.connection.execute("SELECT DISTINCT category FROM categories ORDER BY 1")]


def list_directories(database: ResultDatabase) -> list[str]:
    """Return the directories with the most cards, and their parents, sorted by name."""
    query = f"SELECT folder FROM cards GROUP BY folder ORDER BY count(*) DESC LIMIT {MAX_SUGGESTED_DIRECTORIES}"
    directories = [PurePosixPath(name) for (name,) in database.connection.execute(query)]
    return sorted({str(path) for directory in directories for path in (directory, *directory.parents)} - {"."})


def _prepare_filter(database: ResultDatabase, card_filter: CardFilter) -> str:
    """Return the SQL condition of the active filters, and register the function that it calls."""
    words = _normalize_text(card_filter.search).split()

    def matches_search(title: str) -> bool:
        return all(map(_normalize_text(title).__contains__, words))

    database.connection.create_function("matches_search", 1, matches_search)
    conditions = {
        "substr(folder || '/', 1, length(:directory) + 1) = :directory || '/'": card_filter.directory,
        "snapped = :snapped AND state != 'failed'": card_filter.snapped is not None,
        "id IN (SELECT id FROM categories WHERE category = :category)": card_filter.category,
        "matches_search(title)": words,
    }
    return " AND ".join(condition for condition, is_active in conditions.items() if is_active) or "1"


def _normalize_text(text: str) -> str:
    """Remove differences of case, of path separators and of Unicode composition, which macOS changes in names."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\\", "/")
