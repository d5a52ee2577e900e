"""Applies an affine transform to the three curves that animate a vector property in an FBX file."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from canon_core.common.types import Array
from canon_core.formats.fbx.records import FbxRecord
from canon_core.formats.fbx.scene import FbxScene

_CHANNELS = (b"d|X", b"d|Y", b"d|Z")
_LINEAR_FLAG, _CUBIC_FLAG, _TCB_FLAG, _USER_SLOPES_FLAG = 0x4, 0x8, 0x200, 0x400  # bits of a keyframe's flags
_EXTRAPOLATION_RECORDS = (b"Pre-Extrapolation", b"Post-Extrapolation")
_MAX_FRAME_TICKS = 46_186_158_000 // 20  # FBX time ticks in one frame at 20 fps, which is below any rate in use


class ComposeError(Exception):
    """The model itself cannot hold the transform exactly. The message follows "because"."""


@dataclass(frozen=True, eq=False)
class AnimationCurve:
    """N keyframes. `times` are in ticks; `key_attributes` (N, 4) holds two slopes and two packed settings."""

    record: FbxRecord
    times: Array
    values: Array
    flags: Array
    key_attributes: Array

    @property
    def has_slopes(self) -> Array:
        """Whether each keyframe (N,) is cubic with explicit slopes."""
        return (self.flags & _CUBIC_FLAG > 0) & (self.flags & _USER_SLOPES_FLAG > 0)

    @property
    def has_automatic_slopes(self) -> Array:
        """Whether importers derive the slopes of each keyframe (N,) from its neighbors, by a nonlinear rule."""
        return self.flags & (_CUBIC_FLAG | _TCB_FLAG | _USER_SLOPES_FLAG) == _CUBIC_FLAG

    @property
    def is_scalable(self) -> bool:
        """Whether scaling the keyframes scales the curve. The bias of an automatic slope is in absolute units."""
        return not self.key_attributes[self.has_automatic_slopes, :2].any()

    @property
    def is_constant(self) -> bool:
        """Whether the curve has one value at all times."""
        return self.is_scalable and not (np.ptp(self.values) or self.key_attributes[self.has_slopes, :2].any())

    @property
    def extrapolation(self) -> tuple[object, ...]:
        """The settings that continue the curve outside its keyframes. Without any, it holds the end values."""
        blocks = (block for name in _EXTRAPOLATION_RECORDS for block in self.record.iter_children(name))
        return tuple((block.name, setting.values) for block in blocks for setting in block.children or ())

    def is_linear(self, max_segment_ticks: int) -> bool:
        """Return whether the curve is piecewise linear, apart from segments of at most `max_segment_ticks`."""
        is_flat = (np.diff(self.values) == 0) & (self.flags[:-1] & _CUBIC_FLAG == 0)
        is_linear = (self.flags[:-1] & _LINEAR_FLAG > 0) | is_flat | (np.diff(self.times) <= max_segment_ticks)
        return bool(is_linear.all()) and not self.extrapolation

    @property
    def interpolation_signature(self) -> bytes:
        """Everything that determines the curve, except its values and slopes."""
        attributes = self.key_attributes.view("<i4").copy()
        attributes[self.has_slopes, :2] = 0
        return self.times.tobytes() + self.flags.tobytes() + attributes.tobytes() + repr(self.extrapolation).encode()


@dataclass(frozen=True, eq=False)
class AnimationTrack:
    """The new content of an AnimationCurveNode: the default values (3,), and the curve of each animated axis."""

    node: int
    defaults: Array
    curves: list[AnimationCurve | None]


def transform_tracks(scene: FbxScene, model: int, name: bytes, matrix: Array) -> list[AnimationTrack]:
    """Return the tracks of the vector property `name`, in every take, under `matrix` (4, 4). `scene` is unmodified."""
    if np.allclose(matrix, np.eye(4), rtol=0, atol=1e-12):
        return []
    # Clips in other files address bones by their paths. To preserve those, a rig need only be exact at every frame.
    tracks, max_segment_ticks = [], _MAX_FRAME_TICKS if model in scene.rig_roots else 0
    for node in scene.find_inputs(model, b"AnimationCurveNode", name):
        _check_unshared(scene, node)
        curves = [_read_curve(scene, node, channel) for channel in _CHANNELS]
        rest_value = scene.get_vector(model, name)
        defaults = np.array([scene.get_number(node, _CHANNELS[axis], rest_value[axis]) for axis in range(3)])
        varying = {axis: curve for axis, curve in enumerate(curves) if curve and not curve.is_constant}
        first_values = [curve.values[0] if curve else defaults[axis] for axis, curve in enumerate(curves)]
        constants = [0 if axis in varying else value for axis, value in enumerate(first_values)]
        first_curve, new_curves = next(filter(None, curves), None), []
        for row, original_curve in zip(matrix[:3], curves, strict=True):
            terms = [(row[axis], curve) for axis, curve in varying.items() if abs(row[axis]) > 1e-12]
            template = original_curve or first_curve
            new_curves.append(_combine_curves(terms, row @ [*constants, 1], template, max_segment_ticks))
        tracks.append(AnimationTrack(node, matrix[:3] @ [*defaults, 1], new_curves))
    return tracks


def store_track(scene: FbxScene, track: AnimationTrack) -> None:
    """Write `track` into `scene`, adding a curve object for each axis that had none."""
    records = [curve.record.copy_tree() if curve else None for curve in track.curves]
    for channel, default, curve, record in zip(_CHANNELS, track.defaults.tolist(), track.curves, records, strict=True):
        scene.set_property(track.node, channel, (b"Number", b"", b"A"), "D", [default])
        if curve is None or record is None:
            continue
        _write_curve(curve, record)
        if curve_ids := scene.find_inputs(track.node, b"AnimationCurve", channel):
            scene.objects[curve_ids[0]].children = record.children
        else:
            scene.add_connection(scene.add_object(record), track.node, channel)


def _check_unshared(scene: FbxScene, node: int) -> None:
    for layer in scene.find_owners(node, b"AnimationLayer"):
        takes = scene.find_owners(layer, b"AnimationStack")
        if any(scene.find_inputs(take, b"AnimationLayer")[0] != layer for take in takes):
            raise ComposeError("its animation has several layers")
    curves = [curve for channel in _CHANNELS for curve in scene.find_inputs(node, b"AnimationCurve", channel)]
    has_shared_curve = any(len(scene.find_owners(curve, b"AnimationCurveNode")) > 1 for curve in curves)
    if has_shared_curve or len(scene.find_owners(node, b"Model")) > 1:
        raise ComposeError("its animation curves are shared")


def _read_curve(scene: FbxScene, node: int, channel: bytes) -> AnimationCurve | None:
    record = next((scene.objects[curve] for curve in scene.find_inputs(node, b"AnimationCurve", channel)), None)
    time_record = record and record.find_child(b"KeyTime")
    if not (record and time_record and len(times := time_record.decode_array())):
        return None
    repeats = record.get_child(b"KeyAttrRefCount").decode_array()
    values = record.get_child(b"KeyValueFloat").decode_array().astype(np.float64)
    if not repeats.sum() == len(values) == len(times):
        raise ValueError(f"a curve has {len(times)} times, {len(values)} values and {repeats.sum()} key attributes")
    flags = np.repeat(record.get_child(b"KeyAttrFlags").decode_array(), repeats)
    attributes = record.get_child(b"KeyAttrDataFloat").decode_array().astype("<f4").reshape(-1, 4)
    return AnimationCurve(record, times, values, flags, np.repeat(attributes, repeats, axis=0))


def _combine_curves(
    terms: list[tuple[float, AnimationCurve]], constant: float, template: AnimationCurve | None, max_segment_ticks: int
) -> AnimationCurve | None:
    """Return `constant` plus the weighted sum of `terms`. Without terms, the result has the keyframes of `template`."""
    if not terms:
        return template and _sum_weighted_curves([(0.0, template)], constant)
    first = terms[0][1]
    is_linear = all(curve.is_linear(max_segment_ticks) for _, curve in terms)
    has_same_keyframes = all(curve.interpolation_signature == first.interpolation_signature for _, curve in terms)
    # Importers clamp automatic slopes for each axis, so a curve with those can be scaled but not summed.
    is_summable = has_same_keyframes and (is_linear or not first.has_automatic_slopes.any())
    if first.is_scalable and (len(terms) == 1 or is_summable):
        return _sum_weighted_curves(terms, constant)
    if not is_linear:
        raise ComposeError("its translation curves cannot be combined exactly")
    times = reduce(np.union1d, (curve.times for _, curve in terms))
    values = constant + sum(weight * np.interp(times, curve.times, curve.values) for weight, curve in terms)
    flags, attributes = np.full(len(times), _LINEAR_FLAG), np.zeros((len(times), 4), "<f4")
    return AnimationCurve(first.record, times, np.array(values), flags, attributes)


def _sum_weighted_curves(terms: list[tuple[float, AnimationCurve]], constant: float) -> AnimationCurve:
    first = terms[0][1]
    attributes, rows = first.key_attributes.copy(), first.has_slopes
    attributes[rows, :2] = sum(weight * curve.key_attributes[rows, :2] for weight, curve in terms)
    values = sum((weight * curve.values for weight, curve in terms), np.array(constant))
    return replace(first, values=values, key_attributes=attributes)


def _write_curve(curve: AnimationCurve, record: FbxRecord) -> None:
    """Store `curve` in `record`, with run-length encoded keyframe attributes."""
    attributes = np.column_stack([curve.flags, curve.key_attributes.view("<i4")])
    run_starts = np.flatnonzero(np.r_[True, np.diff(attributes, axis=0).any(axis=1)])
    record.get_child(b"KeyTime").set_array("l", curve.times)
    record.get_child(b"KeyValueFloat").set_array("f", curve.values)
    record.get_child(b"KeyAttrFlags").set_array("i", curve.flags[run_starts])
    record.get_child(b"KeyAttrDataFloat").set_array("f", curve.key_attributes[run_starts])
    record.get_child(b"KeyAttrRefCount").set_array("i", np.diff(run_starts, append=len(attributes)))
    for default in record.iter_children(b"Default"):
        default.set_values("D", [float(curve.values[0])])
