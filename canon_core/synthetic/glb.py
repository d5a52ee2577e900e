"""Write a mesh as a minimal GLB file."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from canon_core.common.color import GAMMA
from canon_core.sources import Mesh

GLTF_FROM_BLENDER = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
GLTF_FLOAT, GLTF_UNSIGNED_INT, GLTF_POINTS, GLTF_TRIANGLES = 5126, 5125, 0, 4


def write_glb(mesh: Mesh, path: Path) -> None:
    """Write `mesh` to `path` in glTF's axes, so that Blender imports it with the same coordinates."""
    positions = (mesh.vertices @ GLTF_FROM_BLENDER.T).astype("<f4")
    arrays: dict[str, Any] = {"POSITION": positions}
    if mesh.colours is not None:
        arrays["COLOR_0"] = (mesh.colours**GAMMA).astype("<f4")
    primitive: dict[str, Any] = {"attributes": {name: index for index, name in enumerate(arrays)}, "mode": GLTF_POINTS}
    accessors = [{"componentType": GLTF_FLOAT, "type": "VEC3", "count": len(positions)} for _ in arrays]
    accessors[0] |= {"min": positions.min(0).tolist(), "max": positions.max(0).tolist()}
    if mesh.faces is not None:
        primitive |= {"indices": len(arrays), "mode": GLTF_TRIANGLES}
        accessors.append({"componentType": GLTF_UNSIGNED_INT, "type": "SCALAR", "count": mesh.faces.size})
        arrays["indices"] = mesh.faces.astype("<u4")
    blob, views = b"", []
    for array in arrays.values():
        views.append({"buffer": 0, "byteOffset": len(blob), "byteLength": array.nbytes})
        blob += array.tobytes()
    document = {
        "asset": {"version": "2.0", "generator": "Canon"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": [accessor | {"bufferView": index} for index, accessor in enumerate(accessors)],
        "bufferViews": views,
        "buffers": [{"byteLength": len(blob)}],
    }
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(blob), b"BIN") + blob
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
