"""Recognize the conventional names of levels of detail (LODs), colliders and animation clips, in files and objects."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum


class NameRole(IntEnum):
    """What a name marks its file or object as. The lowest role in a group is the one whose pose is solved."""

    MODEL = 0
    LOD = 1
    CLIP = 2
    COLLIDER = 3


_UNREAL_COLLIDER_PREFIX = r"U(?:CX|BX|SP|CP)_"
_COLLIDER_WORD = r"(?:collider|collision)"

# These match a whole name, and capture the name of the model that it belongs to.
_CLIP_PATTERN = re.compile(r"(.+?)@.+")
_LOD_PATTERN = re.compile(r"(.+?)[_. -]lod_?(\d{1,2})", re.IGNORECASE)
_COLLIDER_PREFIX_PATTERN = re.compile(rf"{_UNREAL_COLLIDER_PREFIX}(.+)", re.IGNORECASE)
_COLLIDER_SUFFIX_PATTERN = re.compile(
    rf"(.+?)(?:[_. -]{_COLLIDER_WORD}(?:_?\d+)?|[_-](?:conv)?col(?:only)?)", re.IGNORECASE
)
_NUMBERED_PATTERN = re.compile(r"(.+)_\d+")

# These match anywhere in a name, because importers append suffixes. Godot's `-col` objects are visible, so they do not.
_LOD_MARKER_PATTERN = re.compile(r"(?<![a-z])LOD_?(\d+)", re.IGNORECASE)
_COLLIDER_MARKER_PATTERN = re.compile(
    rf"^{_UNREAL_COLLIDER_PREFIX}|[-_](?:conv)?colonly|(?<![a-z]){_COLLIDER_WORD}s?(?![a-z])", re.IGNORECASE
)

_RELATED_DIRECTORY_PATTERN = re.compile(rf"(?:anim(?:ation)?|clip|motion|lod_?\d*|{_COLLIDER_WORD})s?", re.IGNORECASE)


@dataclass(frozen=True, order=True)
class ParsedName:
    """A name's role, its LOD level (0 if it has none), and the case-folded name of the model that it belongs to."""

    role: NameRole
    lod_level: int
    base_name: str

    @property
    def is_full_detail(self) -> bool:
        """Whether the name is that of a model or of its LOD 0."""
        return self.role <= NameRole.LOD and not self.lod_level

    @property
    def candidate_base_names(self) -> list[str]:
        """The possible models, likeliest first: `UCX_chair_01` belongs to `chair_01`, or else to `chair`."""
        match = self.role == NameRole.COLLIDER and _NUMBERED_PATTERN.fullmatch(self.base_name)
        return [self.base_name, parse_name(match[1]).base_name] if match else [self.base_name]


def parse_name(name: str, allow_clip: bool = False) -> ParsedName:
    """Parse an object name or a file stem. With `allow_clip`, `hero@run` is an animation clip of `hero`."""
    base_name, role, lod_level = name, NameRole.MODEL, 0
    if allow_clip and (match := _CLIP_PATTERN.fullmatch(base_name)):
        base_name, role = match[1], NameRole.CLIP
    if match := _COLLIDER_PREFIX_PATTERN.fullmatch(base_name) or _COLLIDER_SUFFIX_PATTERN.fullmatch(base_name):
        base_name, role = match[1], NameRole.COLLIDER
    if match := _LOD_PATTERN.fullmatch(base_name):
        base_name, role, lod_level = match[1], max(role, NameRole.LOD), int(match[2])
    return ParsedName(role, lod_level, base_name.casefold())


def is_collider_name(name: str) -> bool:
    """Return whether the name of an imported object marks it as invisible collision geometry."""
    return bool(_COLLIDER_MARKER_PATTERN.search(name))


def find_lod_level(name: str) -> int | None:
    """Return the LOD level in the name of an imported object, or None."""
    match = _LOD_MARKER_PATTERN.search(name)
    return int(match[1]) if match else None


def is_related_files_directory(directory_name: str) -> bool:
    """Return whether a directory is named for clips, LODs or colliders."""
    return bool(_RELATED_DIRECTORY_PATTERN.fullmatch(directory_name))


def resolve_base_names(parsed_names: Sequence[ParsedName]) -> list[str]:
    """Return the base name of each of `parsed_names`, preferring a candidate that names a model among them."""
    models = {parsed.base_name for parsed in parsed_names if parsed.role != NameRole.COLLIDER}
    return [
        next((name for name in parsed.candidate_base_names if name in models), parsed.base_name)
        for parsed in parsed_names
    ]


def group_objects(names: Sequence[str], linked_groups: Iterable[Iterable[int]] = ()) -> dict[str, list[int]]:
    """Group the top-level objects that must share a transform. Return their indices by unique group name.

    LODs and colliders join their model. Each of `linked_groups` lists indices that the file itself links, such as a
    rig and its meshes. The first index of a group is its primary object, which gives it its name.
    """
    parsed_names = [parse_name(name) for name in names]
    base_names = resolve_base_names(parsed_names)
    by_priority = sorted(range(len(names)), key=lambda index: (parsed_names[index], index))
    primary_by_base_name = {base_names[index]: index for index in reversed(by_priority)}
    primaries = [
        index if parsed.role == NameRole.MODEL else primary_by_base_name[base_names[index]]
        for index, parsed in enumerate(parsed_names)
    ]
    for linked_indices in linked_groups:
        merged = {primaries[index] for index in linked_indices}
        if len(merged) > 1:
            primaries = [min(merged) if primary in merged else primary for primary in primaries]
    groups = {primary: [primary] for primary in sorted(set(primaries))}
    for index, primary in enumerate(primaries):
        if index != primary:
            groups[primary].append(index)
    name_counts = Counter(names[primary] for primary in groups)
    return {
        names[primary] if names[primary] and name_counts[names[primary]] == 1 else f"{names[primary]}#{number}": group
        for number, (primary, group) in enumerate(groups.items(), 1)
    }
