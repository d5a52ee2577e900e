"""Finds the files that a MaterialX document links to. The USD library that Canon uses cannot open such a layer."""

import posixpath
from pathlib import Path
from xml.etree import ElementTree

from canon_core.errors import AssetError
from canon_core.formats.sidecar_links import FileLink

SUFFIX = ".mtlx"
_INCLUDE_TAG = "{http://www.w3.org/2001/XInclude}include"


def find_links(path: Path) -> list[FileLink]:
    """Return the links to the textures of the document `path` and to the documents that it includes, transitively."""
    links: list[FileLink] = []
    pending, visited = [path], {path}
    while pending:
        document_path = pending.pop()
        try:
            root = ElementTree.parse(document_path).getroot()  # expat loads no external entity, and bounds expansion
        except ElementTree.ParseError as error:
            raise AssetError(f"{document_path.name} is not a valid MaterialX file: {error}") from None
        document_links = [FileLink(document_path.parent, name) for name in _list_paths(root, "")]
        includes = (link.find_file() for link in document_links if posixpath.splitext(link.raw_path)[1] == SUFFIX)
        unvisited = set(filter(None, includes)) - visited
        links, pending, visited = links + document_links, pending + sorted(unvisited), visited | unvisited
    return links


def _list_paths(element: ElementTree.Element, prefix: str) -> list[str]:
    """Return the paths below `element`. The innermost `fileprefix` applies to each texture."""
    prefix = element.get("fileprefix", prefix)
    if element.tag == _INCLUDE_TAG:
        return [element.get("href", "")]
    paths = [prefix + value] if element.get("type") == "filename" and (value := element.get("value")) else []
    return paths + [path for child in element for path in _list_paths(child, prefix)]
