"""Group input files into assets, so that LODs, colliders and clips share their model's transform."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from canon_core.common import name_rules
from canon_core.common.name_rules import NameRole, ParsedName
from canon_core.formats import FORMAT_BY_SUFFIX, SCENE_FORMATS
from canon_core.options import Grouping


def group_files(root: Path, names: list[str], grouping: Grouping) -> Iterator[tuple[tuple[str, ...], int]]:
    """Yield the files of each asset, as `names` relative to `root`, and how many leading ones determine its pose."""
    if grouping == "none":
        yield from (((name,), 1) for name in names)
        return
    parsed = {name: _parse_file_name(name) for name in sorted(names)}
    for files in _group_by_directory(parsed):
        groups = _group_by_base_name({name: parsed[name] for name in files})
        sorted_groups = [_sort_by_solve_priority(root, group, parsed) for group in groups]
        if grouping == "folder":
            primaries = [group[0] for group in sorted_groups]
            models = sorted(name for name in primaries if parsed[name].role < NameRole.CLIP) or primaries[:1]
            yield (*models, *sorted(set(files) - set(models))), len(models)
        else:
            yield from ((group, 1) for group in sorted_groups)


def _parse_file_name(name: str) -> ParsedName:
    stem, suffix = posixpath.splitext(posixpath.basename(name))
    return name_rules.parse_name(stem, allow_clip=FORMAT_BY_SUFFIX.get(suffix.lower()) in SCENE_FORMATS)


def _group_by_directory(parsed: dict[str, ParsedName]) -> Iterable[list[str]]:
    """Group by directory. A file in one such as `LODs` joins its model in the parent, or in exactly one sibling."""
    model_directories: dict[tuple[str, str], set[str]] = defaultdict(set)  # by (directory or its parent, base name)
    for name, parsed_name in parsed.items():
        if parsed_name.is_full_detail:
            directory = posixpath.dirname(name)
            model_directories[directory, parsed_name.base_name].add(directory)
            model_directories[posixpath.dirname(directory), parsed_name.base_name].add(directory)
    groups: dict[str, list[str]] = defaultdict(list)
    for name, parsed_name in parsed.items():
        directory = posixpath.dirname(name)
        if not parsed_name.is_full_detail and name_rules.is_related_files_directory(posixpath.basename(directory)):
            parent = posixpath.dirname(directory)
            matches = (model_directories.get((parent, base_name)) for base_name in parsed_name.candidate_base_names)
            candidates = next(filter(None, matches), set())
            if directory not in candidates and (parent in candidates or len(candidates) == 1):
                directory = parent if parent in candidates else min(candidates)
        groups[directory].append(name)
    return groups.values()


def _group_by_base_name(parsed: dict[str, ParsedName]) -> Iterator[list[str]]:
    """Group by model and format. A collider or a clip in a format that has no model joins the first group."""
    names_by_model: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for name, base_name in zip(parsed, name_rules.resolve_base_names(list(parsed.values())), strict=True):
        names_by_model[base_name][posixpath.splitext(name)[1].lower()].append(name)
    for names_by_suffix in names_by_model.values():
        primary = min(parsed[name] for names in names_by_suffix.values() for name in names)
        groups, unassigned = [], []
        for names in names_by_suffix.values():
            case_variants = [name for name in names if parsed[name].role == NameRole.MODEL][1:]
            yield from ([name] for name in case_variants)
            group = [name for name in names if name not in case_variants]
            if any(parsed[name].role == primary.role and parsed[name].lod_level == primary.lod_level for name in group):
                groups.append(group)
            else:
                unassigned += group
        yield from (groups[0] + unassigned, *groups[1:])


def _sort_by_solve_priority(root: Path, names: list[str], parsed: dict[str, ParsedName]) -> tuple[str, ...]:
    """Sort by role and LOD level. Among clips, the largest is the likeliest to contain the mesh."""
    sizes = {name: (root / name).lstat().st_size if parsed[name].role == NameRole.CLIP else 0 for name in names}
    return tuple(sorted(names, key=lambda name: (parsed[name].role, parsed[name].lod_level, -sizes[name], name)))
