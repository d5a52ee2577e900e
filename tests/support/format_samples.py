"""Builders of small files in each format, independent of the editors under test. The mesh is a five-vertex wedge."""

import base64
import io
import json
import struct

import DracoPy
import meshopt
import numpy as np
import plyfile

VERTICES = np.array([[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 3], [1, 1, 1.5]], float)
NORMALS = np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0], [0.6, 0.8, 0], [0, 0.6, 0.8]])
FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 4], [0, 3, 2]])
ROTATION_KEYFRAMES = [[0, 0, 0, 1], [0.6, 0, 0, 0.8], [0, 0.8, 0, 0.6]]  # quaternions


def format_numbers(numbers, separator=" "):
    return separator.join(f"{number:.10g}" for number in np.ravel(numbers))


def make_obj(vertices=VERTICES):
    lines = [
        "# a wedge",
        "mtllib wedge.mtl",
        "o Wedge",
        *(f"v {format_numbers(vertex)} 0.25 0.5 0.75" for vertex in vertices),
        "vt 0.5 0.5",
    ]
    lines += [*(f"vn  {format_numbers(normal)} # {index}" for index, normal in enumerate(NORMALS)), "usemtl Wood"]
    return "\n".join([*lines, *("f " + " ".join(f"{i}/1/{i}" for i in face + 1) for face in FACES), ""]).encode()


def make_off(vertices=VERTICES):
    rows = [
        f"{format_numbers(vertex)} {format_numbers(normal)} 255 128 0 255"
        for vertex, normal in zip(vertices, NORMALS, strict=True)
    ]
    return "\n".join(
        ["CNOFF", "# a wedge", "5 4 0", *rows, *(f"3 {format_numbers(face)} 7" for face in FACES), ""]
    ).encode()


def make_text_stl(vertices=VERTICES):
    def format_solid(name, faces):
        facets = [
            f" facet normal {format_numbers(NORMALS[face[1]])}\n  outer loop\n"
            + "".join(f"   vertex {format_numbers(corner)}\n" for corner in vertices[face])
            + "  endloop\n endfacet\n"
            for face in faces
        ]
        return f"solid {name}\n{''.join(facets)}endsolid {name}\n"

    return (format_solid("left", FACES[:2]) + format_solid("right", FACES[2:])).encode()


def make_binary_stl(vertices=VERTICES):
    facets = [struct.pack("<12fH", *NORMALS[face[1]], *vertices[face].ravel(), 0x7C1F) for face in FACES]
    return b"solid, but binary".ljust(80) + struct.pack("<I", len(FACES)) + b"".join(facets)


def make_ply(vertices=VERTICES, text=False, byte_order="<", faces=FACES, dtype="f4"):
    """Make a PLY file with vertex normals, and face normals that follow a list property."""
    vertex = np.rec.fromarrays(
        [*vertices.T.astype(dtype), *NORMALS.T.astype("f4"), *np.full((3, 5), 200, "u1")],
        names="x,y,z,nx,ny,nz,red,green,blue",
    )
    face = np.empty(len(faces), [("vertex_indices", object), ("nx", "f8"), ("ny", "f8"), ("nz", "f8"), ("flags", "i2")])
    for index, corners in enumerate(faces):
        face[index] = (np.array(corners, "i4"), *NORMALS[index], index)
    for name in face.dtype.names[1:] if byte_order == ">" and not text else ():
        face[name] = face[name].byteswap()  # plyfile writes scalars next to a list in native byte order
    elements = [plyfile.PlyElement.describe(vertex, "vertex"), plyfile.PlyElement.describe(face, "face")]
    return _serialize_ply(plyfile.PlyData(elements, text, byte_order, comments=["a wedge"]))


def make_splat_rows(count, degree=3, seed=0):
    rng = np.random.default_rng(seed)
    names = ["x", "y", "z", "nx", "ny", "nz", *(f"f_dc_{i}" for i in range(3))]
    names += [f"f_rest_{i}" for i in range(3 * ((degree + 1) ** 2 - 1))]
    names += ["opacity", *(f"scale_{i}" for i in range(3)), *(f"rot_{i}" for i in range(4))]
    rows = rng.standard_normal((count, len(names)), "f4").view([(name, "f4") for name in names])[:, 0]
    rows["opacity"] = 3
    return rows


def make_splat_ply(rows, **encoding):
    return _serialize_ply(plyfile.PlyData([plyfile.PlyElement.describe(rows, "vertex")], **encoding))


def _serialize_ply(data):
    stream = io.BytesIO()
    data.write(stream)
    return stream.getvalue()


class GltfBuilder:
    """Builds a glTF file whose node 0 has a mesh with normals, tangents and a morph target."""

    def __init__(self, vertices=VERTICES):
        self.data = bytearray()
        self.json = {"asset": {"version": "2.0", "copyright": "© é"}, "accessors": [], "bufferViews": [], "scene": 0}
        tangents = np.cross(NORMALS, [0.48, 0.6, 0.64])
        tangents = np.column_stack([tangents / np.linalg.norm(tangents, axis=1, keepdims=True), np.ones(5)])
        attributes = {
            "POSITION": self.add_accessor(vertices),
            "NORMAL": self.add_accessor(NORMALS),
            "TANGENT": self.add_accessor(tangents),
        }
        indices = self.add_accessor(FACES.reshape(-1, 1), "<u2")
        self.primitive = {
            "attributes": attributes,
            "indices": indices,
            "targets": [{"POSITION": self.add_accessor(NORMALS / 4)}],
        }
        self.json |= {"meshes": [{"primitives": [self.primitive]}], "scenes": [{"nodes": [0]}], "extras": {"id": 2**60}}
        self.json["nodes"] = self.nodes = [{"name": "Wedge", "mesh": 0}]

    def add_accessor(self, values, dtype="<f4"):
        values = np.array(values, dtype)
        view = {"buffer": 0, "byteOffset": len(self.data), "byteLength": values.nbytes}
        self.data += values.tobytes() + bytes(-values.nbytes % 4)
        self.json["bufferViews"].append(view)
        accessor = {"bufferView": len(self.json["bufferViews"]) - 1, "count": len(values)}
        accessor["componentType"] = {"<f4": 5126, "<u2": 5123}[dtype]
        accessor["type"] = {1: "SCALAR", 16: "MAT4"}.get(values.shape[1], f"VEC{values.shape[1]}")
        self.json["accessors"].append(accessor | {"min": values.min(0).tolist(), "max": values.max(0).tolist()})
        return len(self.json["accessors"]) - 1

    def add_animation(self, nodes, path, keyframes, interpolation="LINEAR"):
        """Add one sampler, and a channel that uses it for each of `nodes`."""
        count = len(keyframes) // 3 if interpolation == "CUBICSPLINE" else len(keyframes)
        sampler = {
            "input": self.add_accessor(np.arange(count)[:, None]),
            "output": self.add_accessor(keyframes),
            "interpolation": interpolation,
        }
        animation = self.json.setdefault("animations", [{"samplers": [], "channels": []}])[0]
        index = len(animation["samplers"])
        for node in nodes:
            animation["channels"].append({"sampler": index, "target": {"node": node, "path": path}})
        animation["samplers"].append(sampler)
        return self

    def add_skin(self):
        """Add two joints, of which the first is a scene root."""
        self.nodes += [{"name": "Hips", "children": [2]}, {"name": "Spine", "translation": [0, 0, 1]}]
        self.nodes[0]["skin"] = 0
        self.json["scenes"][0]["nodes"].append(1)
        matrices = np.array([np.eye(4), np.eye(4)])
        matrices[1, 3, 2] = -1
        self.json["skins"] = [{"joints": [1, 2], "inverseBindMatrices": self.add_accessor(matrices.reshape(2, 16))}]
        self.primitive["attributes"]["JOINTS_0"] = self.add_accessor(np.outer([0, 0, 0, 1, 1], [1, 0, 0, 0]), "<u2")
        self.primitive["attributes"]["WEIGHTS_0"] = self.add_accessor(np.outer(np.ones(5), [1, 0, 0, 0]))
        return self

    def to_glb(self):
        text = json.dumps(self.json | {"buffers": self.json.get("buffers", [{"byteLength": len(self.data)}])}).encode()
        text += b" " * (-len(text) % 4)
        body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.data), b"BIN") + self.data
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body

    def to_gltf(self, uri=None):
        uri = uri or "data:application/octet-stream;base64," + base64.b64encode(self.data).decode()
        return json.dumps(self.json | {"buffers": [{"byteLength": len(self.data), "uri": uri}]}, indent=2).encode()


def make_draco_gltf():
    builder = GltfBuilder()
    compressed = DracoPy.encode(VERTICES, FACES, quantization_bits=24)
    builder.json["bufferViews"] = [{"buffer": 0, "byteLength": len(compressed)}]
    builder.data = bytearray(compressed + bytes(-len(compressed) % 4))
    builder.json["accessors"] = [builder.json["accessors"][index] for index in (0, 3)]
    for accessor in builder.json["accessors"]:
        del accessor["bufferView"]
    extension = {"KHR_draco_mesh_compression": {"bufferView": 0, "attributes": {"POSITION": 0}}}
    builder.json["meshes"] = [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1, "extensions": extension}]}]
    return require_extension(builder, *extension)


def make_meshopt_gltf():
    builder = GltfBuilder()
    compressed = meshopt.encode_gltf_buffer(VERTICES.astype("<f4"), "ATTRIBUTES")
    view = {"buffer": 0, "byteOffset": len(builder.data), "byteLength": len(compressed), "byteStride": 12, "count": 5}
    extension = {"EXT_meshopt_compression": view | {"mode": "ATTRIBUTES"}}
    builder.json["bufferViews"][0] = {"buffer": 1, "byteLength": 60, "byteStride": 12, "extensions": extension}
    builder.data += compressed + bytes(-len(compressed) % 4)
    builder.json["buffers"] = [{"byteLength": len(builder.data)}, {"byteLength": 60}]
    return require_extension(builder, *extension)


def make_textured_gltf(image, texture):
    builder = GltfBuilder()
    builder.primitive["material"] = 0
    builder.json |= {"materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}]}
    builder.json |= {"images": [image], "textures": [texture]}
    return builder


def require_extension(builder, name):
    builder.json |= {"extensionsUsed": [name], "extensionsRequired": [name]}
    return builder


def split_glb(data):
    end = 20 + struct.unpack_from("<I", data, 12)[0]
    return json.loads(data[20:end]), data[end + 8 :]


FBX_TICKS_PER_SECOND = 46186158000
FBX_LINEAR, FBX_AUTOMATIC, FBX_SLOPES = 0x104, 0x6108, 0x408


def make_fbx(vertices=VERTICES, properties=(), curves=(), subtype="Mesh", texture="wood.png"):
    """Make an ASCII FBX file with one model. A curve is (axis, {seconds: value}, keyframe flags)."""
    corners = FACES.copy()
    corners[:, 2] = ~corners[:, 2]
    lines = [f'P: "{name}", "{type_}", "", "",{format_numbers(values, ",")}' for name, type_, values in properties]
    objects = [
        f'Geometry: 1, "Geometry::", "Mesh" {{\nVertices: *15 {{\na: {format_numbers(vertices, ",")}\n}}\n'
        f"PolygonVertexIndex: *12 {{\na: {format_numbers(corners, ',')}\n}}\n}}",
        f'Model: 2, "Model::Wedge", "{subtype}" {{\nVersion: 232\nProperties70:  {{\n'
        + "\n".join(lines)
        + "\n}\nShading: T\n}",
        f'Texture: 6, "Texture::Wood", "" {{\nFileName: "C:\\art\\wood.png"\nRelativeFilename: "{texture}"\n}}',
    ]
    connections = ['"OO",2,0', '"OO",1,2']
    if curves:
        objects += ['AnimationStack: 3, "AnimStack::Take", "" {\n}', 'AnimationLayer: 4, "AnimLayer::Base", "" {\n}']
        objects += ['AnimationCurveNode: 5, "AnimCurveNode::T", "" {\n}']
        connections += ['"OO",4,3', '"OO",5,4', '"OP",5,2, "Lcl Translation"']
    for curve_id, (axis, keyframes, flags) in enumerate(curves, 10):
        slope = struct.unpack("<i", struct.pack("<f", curve_id / 10 if flags == FBX_SLOPES else 0))[0]
        arrays = {
            "KeyTime": [round(FBX_TICKS_PER_SECOND * time) for time in keyframes],
            "KeyValueFloat": list(keyframes.values()),
            "KeyAttrFlags": [flags],
            "KeyAttrDataFloat": [slope, slope, 218434821, 0],
            "KeyAttrRefCount": [len(keyframes)],
        }
        body = "".join(f"{name}: *{len(row)} {{\na: {','.join(map(str, row))}\n}}\n" for name, row in arrays.items())
        objects.append(f'AnimationCurve: {curve_id}, "AnimCurve::", "" {{\nDefault: 0\nKeyVer: 4009\n{body}}}')
        connections.append(f'"OP",{curve_id},5, "d|{axis}"')
    axes = {"UpAxis": 1, "UpAxisSign": 1, "FrontAxis": 2, "FrontAxisSign": 1, "CoordAxis": 0, "CoordAxisSign": 1}
    settings = "".join(f'P: "{name}", "int", "Integer", "",{value}\n' for name, value in axes.items())
    return "\n".join([
        "; FBX 7.4.0 project file\nFBXHeaderExtension:  {\nFBXHeaderVersion: 1003\nFBXVersion: 7400\n}",
        f'GlobalSettings:  {{\nProperties70:  {{\n{settings}P: "UnitScaleFactor", "double", "Number", "",100\n}}\n}}',
        "Definitions:  {\nCount: 0\n}\n; the objects\nObjects:  {", *objects, "}",
        "Connections:  {", *(f"C: {connection}" for connection in connections), "}\n",
    ]).encode()  # fmt: skip


def make_usda(body=None, vertices=VERTICES):
    body = body or f'def Xform "Wedge" {{\n{make_usd_mesh("Mesh", vertices)}\n}}'
    return f'#usda 1.0\n(\nupAxis = "Y"\nmetersPerUnit = 0.5\ndoc = "a wedge"\n)\n{body}\n'.encode()


def make_usd_mesh(name, vertices=VERTICES, extra_properties=""):
    points = ", ".join(f"({format_numbers(vertex, ', ')})" for vertex in vertices)
    return (
        f'def Mesh "{name}" {{\nint[] faceVertexCounts = [3, 3, 3, 3]\n'
        f"int[] faceVertexIndices = [{format_numbers(FACES, ', ')}]\n"
        f"point3f[] points = [{points}]\n{extra_properties}\n}}"
    )


def make_all_formats(vertices=VERTICES):
    """Return the content of one sample for each format and encoding, by file name."""
    return {
        "wedge.obj": make_obj(vertices),
        "wedge.off": make_off(vertices),
        "text.stl": make_text_stl(vertices),
        "binary.stl": make_binary_stl(vertices),
        "text.ply": make_ply(vertices, text=True),
        "binary.ply": make_ply(vertices),
        "wedge.glb": GltfBuilder(vertices).to_glb(),
        "wedge.gltf": GltfBuilder(vertices).to_gltf(),
        "wedge.fbx": make_fbx(vertices),
        "wedge.usda": make_usda(vertices=vertices),
    }
