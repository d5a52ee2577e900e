"""Aggregate pose trials by category, and format the scores as tables, a plot and JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from rich.table import Table
from rich.text import Text

from canon_core.common.types import Array
from canon_core.evaluation import metrics
from canon_core.evaluation.runner import ModelTrials, SkippedModel

FORMAT_VERSION = 1
EXACT_THRESHOLD_DEGREES = 0.1
STRICT_THRESHOLD_DEGREES = 10
LOOSE_THRESHOLD_DEGREES = 30  # as in the paper's Table 5
PLOT_COLORS = ("#0072b2", "#e69f00", "#009e73")  # colorblind-safe

# Column titles, by the metric's key in scores.json.
ACCURACY_TITLES = {
    "up": "up 10°",
    "full": "full 10°",
    "full_30": "full 30°",
    "exact": "exact",
    "median_degrees": "median °",
    "sure": "ok",
    "sure_right": "ok precision",
    "sure_wrong": "ok, wrong",
}
CONSISTENCY_TITLES = {"ic": "IC", "cc": "CC", "gec": "GEC", "diversity": "diversity", "diversity_deviation": "±"}
METRIC_TITLES = ACCURACY_TITLES | CONSISTENCY_TITLES


@dataclass(frozen=True)
class CategoryScores:
    """Metric values by their keys in `METRIC_TITLES`. A metric without the trials that it needs is None."""

    category: str
    model_count: int
    values: dict[str, float | None]

    def to_record(self) -> dict[str, object]:
        """Return the row as it appears in scores.json."""
        return {"category": self.category, "models": self.model_count, **self.values}


@dataclass(frozen=True)
class PoseReport:
    """The scores of each category, their unweighted `mean` (as in the paper), and the `overall` pooled accuracy."""

    categories: list[CategoryScores]
    mean: CategoryScores
    overall: CategoryScores


def score_trials(trials: Sequence[ModelTrials]) -> PoseReport:
    """Compute all metrics of `trials`."""
    rows = []
    for category in sorted({model.category for model in trials}):
        models = [model for model in trials if model.category == category]
        rows.append(CategoryScores(category, len(models), _score_accuracy(models) | _score_consistency(models)))
    means = {
        key: _compute_mean([value for row in rows if (value := row.values[key]) is not None]) for key in METRIC_TITLES
    }
    pooled = _score_accuracy(trials) | dict.fromkeys(CONSISTENCY_TITLES)
    return PoseReport(rows, CategoryScores("(mean)", len(trials), means), CategoryScores("(all)", len(trials), pooled))


def _score_accuracy(trials: Sequence[ModelTrials]) -> dict[str, float | None]:
    up_errors, full_errors = np.concatenate([_compute_model_errors(model) for model in trials]).T
    is_correct = full_errors < STRICT_THRESHOLD_DEGREES
    is_confident = np.concatenate([model.is_confident for model in trials])
    has_exact_pose = np.repeat([model.has_exact_pose for model in trials], len(trials[0].is_confident))
    return {
        "up": _compute_mean(up_errors < STRICT_THRESHOLD_DEGREES),
        "full": _compute_mean(is_correct),
        "full_30": _compute_mean(full_errors < LOOSE_THRESHOLD_DEGREES),
        "exact": _compute_mean(full_errors[has_exact_pose] < EXACT_THRESHOLD_DEGREES),
        "median_degrees": float(np.median(full_errors)),
        "sure": _compute_mean(is_confident),
        "sure_right": _compute_mean(is_correct[is_confident]),
        "sure_wrong": _compute_mean(is_confident & ~is_correct),
    }


def _score_consistency(trials: Sequence[ModelTrials]) -> dict[str, float | None]:
    clouds, residuals = [model.cloud for model in trials], np.array([model.residual_rotations for model in trials])
    has_shared_rotations = all(np.array_equal(model.test_rotations, trials[0].test_rotations) for model in trials)
    diversity, deviation = metrics.compute_shape_diversity(clouds) or (None, None)
    return {
        "ic": metrics.compute_instance_consistency(clouds, residuals),
        "cc": metrics.compute_category_consistency(clouds, residuals) if has_shared_rotations else None,
        "gec": metrics.compute_equivariance_consistency(clouds, residuals),
        "diversity": diversity,
        "diversity_deviation": deviation,
    }


def _compute_mean(values: Array | list[float]) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _compute_model_errors(model: ModelTrials) -> list[tuple[float, float]]:
    return [metrics.compute_angle_errors(residual, model.symmetry) for residual in model.residual_rotations]


def build_score_table(report: PoseReport, titles: Mapping[str, str]) -> Table:
    """Return a console table of the metrics in `titles`."""
    table = Table("category", box=None, pad_edge=False, collapse_padding=True)
    for title in ("n", *titles.values()):
        table.add_column(title.replace(" ", "\n"), justify="right", no_wrap=True)
    for row in (*report.categories, report.mean, report.overall):
        cells = ("-" if (value := row.values[key]) is None else f"{value:.3f}" for key in titles)
        is_summary = row is report.mean or row is report.overall
        table.add_row(Text(row.category), str(row.model_count), *cells, style="bold" if is_summary else None)
    return table


def save_pose_scores(
    report: PoseReport, trials: Sequence[ModelTrials], skipped: Sequence[SkippedModel], path: Path
) -> None:
    """Write `report`, each model's errors in degrees and the skipped models to `path` as JSON."""
    document = {
        "version": FORMAT_VERSION,
        "categories": [row.to_record() for row in report.categories],
        "mean": report.mean.to_record(),
        "overall": report.overall.to_record(),
        "models": [
            {
                "input": model.name,
                "symmetry": model.symmetry,
                "degrees": [full for _, full in _compute_model_errors(model)],
            }
            for model in trials
        ],
        "skipped": [{"input": model.name, "error": model.error_message} for model in skipped],
    }
    path.write_text(json.dumps(document, indent=1), encoding="utf-8")


def save_plot(report: PoseReport, path: Path) -> None:
    """Write bar charts of the categories and their mean to `path` as PNG."""
    rows = [*report.categories, report.mean]
    panels = {
        "Consistency (lower is better)": ("ic", "cc", "gec"),
        "Fraction of correct poses": ("up", "full", "full_30"),
        "Shape diversity (Chamfer distance)": ("diversity",),
    }
    figure = Figure(figsize=(11, min(1.6 + 0.4 * len(rows), 200)), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True)
    for panel, (title, keys) in zip(axes, panels.items(), strict=True):
        for index, key in enumerate(keys):
            positions = np.arange(len(rows)) + 0.27 * (index - (len(keys) - 1) / 2)
            deviations = [row.values["diversity_deviation"] or 0 for row in rows] if key == "diversity" else None
            values, label = [row.values[key] or 0 for row in rows], METRIC_TITLES[key]
            panel.barh(positions, values, 0.27, xerr=deviations, color=PLOT_COLORS[index], label=label)
        panel.set_xlabel(title)
        panel.set_xlim(0, 1 if "up" in keys else None)
        panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    axes[0].set_yticks(range(len(rows)), [row.category for row in rows], parse_math=False)
    axes[0].set_ylim(len(rows) - 0.4, -0.6)
    figure.savefig(path, dpi=100, format="png")
