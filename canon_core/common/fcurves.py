"""Inspects the F-curves of Blender objects, with legacy actions and with the slotted actions of Blender 4.4."""

from collections.abc import Iterator
from typing import Any

_TRANSFORM_PATH_PREFIXES = ("location", "rotation_", "scale", "delta_")


def is_transform_animated(scene_object: Any) -> bool:
    """Return whether keyframes or drivers set the object's transform channels. Those of its bones are ignored."""
    animation = scene_object.animation_data
    fcurves = () if animation is None else _iter_fcurves(animation)
    return any(fcurve.data_path.startswith(_TRANSFORM_PATH_PREFIXES) for fcurve in fcurves)


def _iter_fcurves(animation: Any) -> Iterator[Any]:
    yield from animation.drivers
    for user in (animation, *(strip for track in animation.nla_tracks for strip in track.strips)):
        if user.action is None:
            continue
        if not hasattr(user, "action_slot"):  # before Blender 4.4
            yield from user.action.fcurves
        elif user.action_slot is not None:
            bags = (strip.channelbag(user.action_slot) for layer in user.action.layers for strip in layer.strips)
            yield from (fcurve for bag in bags if bag is not None for fcurve in bag.fcurves)
