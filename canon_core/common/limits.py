"""The maximum sizes of an input file. A larger input is rejected before it is loaded."""

MAX_FILE_BYTES = 8 * 2**30  # twice the maximum size of a GLB; compressed data counts at its uncompressed size
MAX_ROW_COUNT = 250_000_000  # vertices or faces of a mesh: slightly more than MAX_FILE_BYTES holds as text
MAX_SCENE_FACE_COUNT = 60_000_000  # faces or points, including instances: above the largest single scans
MAX_OBJECT_COUNT = 250_000  # objects and instances: Blender's importers take minutes at this size
MAX_NESTING_DEPTH = 400  # long bone chains reach 200; Blender's glTF importer overflows the stack near 500
