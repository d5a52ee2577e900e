"""Define the records of `report.jsonl`. Their field names are its keys, which docs/batch.md describes."""

from dataclasses import dataclass
from typing import Literal

from canon_core.common.types import Array
from canon_core.options import Placement
from canon_core.pose import Alternative, AssetKind

REPORT_FILE_NAME = "report.jsonl"
REPORT_VERSION = 1

ReportStatus = Literal["ok", "review", "failed"]


@dataclass(frozen=True, eq=False)
class ObjectResult:
    """The result for one top-level object of a file, under `--each`."""

    name: str
    status: ReportStatus
    rotation: Array
    transform: Array
    confidence: float
    alternatives: tuple[Alternative, ...]
    symmetry: str
    snapped: bool
    reviewed: bool
    kind: AssetKind = "object"
    category: str | None = None
    category_confidence: float = 0.0


@dataclass(frozen=True, eq=False)
class ReportRecord:
    """One asset's result. It holds no timestamps and no absolute paths, so identical runs give identical reports."""

    input: str
    status: ReportStatus
    rotation: Array | None = None
    transform: Array | None = None
    confidence: float = 0.0
    alternatives: tuple[Alternative, ...] = ()
    output: str | None = None
    error: str | None = None
    method: str | None = None
    detector: str | None = None
    reference: str | None = None
    head: str | None = None
    symmetry: str | None = None
    snapped: bool = False
    reviewed: bool = False
    files: tuple[str, ...] = ()
    parts: tuple[ObjectResult, ...] = ()
    placement: Placement | None = None
    notes: tuple[str, ...] = ()
    version: int = REPORT_VERSION
    kind: AssetKind | None = None
    category: str | None = None
    category_confidence: float = 0.0
