"""Parses and encodes ASCII FBX 7. Each value gets the type code that it would have in a binary file."""

import base64
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from canon_core.common.types import Array
from canon_core.errors import AssetError
from canon_core.formats import limits, numeric_text
from canon_core.formats.fbx.records import ARRAY_DTYPES, NAME_SEPARATOR, FbxRecord

_WHITESPACE_PATTERN = re.compile(rb"(?:\xef\xbb\xbf|\s++|;[^\r\n]*+)*+")  # includes a byte-order mark and comments
_RECORD_PATTERN = re.compile(
    rb"(?P<name>[\w|-]++):(?:[ \t]*+\*(?P<count>\d++)\s*+\{(?P<array>[^}]*+)\}"
    rb'|(?P<values>(?:"[^"]*+"|,\s*+|\s++(?=,)|[^"{};,\r\n]++)*+)(?P<block>\s*+\{)?)'
)
_VALUE_PATTERN = re.compile(rb'"([^"]*)"|([^\s,]+)')
_INTEGER_PATTERN = re.compile(rb"[-+]?\d+")
_ITEMS_PER_LINE = 96  # the FBX SDK limits the length of a line
_ARRAY_CODES = {
    b"KeyTime": "l",
    b"KeyValueFloat": "f",
    b"KeyAttrDataFloat": "f",
    **dict.fromkeys((b"Edges", b"Materials", b"Smoothing", b"TextureId", b"KeyAttrFlags", b"KeyAttrRefCount"), "i"),
}
_INTEGER_PROPERTY_CODES = {b"int": "I", b"Integer": "I", b"enum": "I", b"bool": "I", b"Bool": "I", b"KTime": "L"}
_INTEGER_PROPERTY_CODES |= {b"ULongLong": "L", b"Visibility Inheritance": "I"}


class AsciiReader:
    """A sequential parser: exhaust `read_records`, then call `read_footer`."""

    def __init__(self, data: bytes) -> None:
        match = re.search(rb"FBXVersion:\s*(\d+)", data[:4096])
        if not match:
            raise AssetError("the file is truncated, or not an FBX file: the FBX header is missing")
        self.version, self._data, self._offset = int(match[1]), data, 0

    def read_records(self, depth: int = 0) -> Iterator[FbxRecord]:
        """Yield the records up to the end of the current block."""
        limits.DEPTH_LIMIT.check_count(depth)
        while match := _RECORD_PATTERN.match(self._data, self._find_next_token()):
            name = match["name"]
            record = FbxRecord(name, raw_values=self._data[match.end("name") + 1 : match.end()])
            record.leading_text, self._offset = self._data[self._offset : match.start()], match.end()
            if match["count"]:
                record.type_codes = _ARRAY_CODES.get(name, "i" if name.endswith((b"Index", b"Indexes")) else "d")
                record.values = [partial(_decode_array, match["array"], name, record.type_codes, int(match["count"]))]
            else:
                record.type_codes, record.values = _parse_values(name, match["values"])
            if match["block"]:
                record.children = list(self.read_records(depth + 1))
                record.closing_text = self._read_closing_brace()
            yield record

    def read_footer(self) -> bytes:
        """Return the whitespace and comments after the last record."""
        if self._find_next_token() < len(self._data):
            raise self._make_syntax_error()
        return self._data[self._offset :]

    def _find_next_token(self) -> int:
        whitespace = _WHITESPACE_PATTERN.match(self._data, self._offset)
        return whitespace.end() if whitespace else self._offset

    def _read_closing_brace(self) -> bytes:
        start, end = self._offset, self._find_next_token() + 1
        if self._data[end - 1 : end] != b"}":
            raise self._make_syntax_error()
        self._offset = end
        return self._data[start:end]

    def _make_syntax_error(self) -> AssetError:
        line_number = self._data.count(b"\n", 0, self._find_next_token()) + 1
        return AssetError(f"the file is truncated or damaged: syntax error on line {line_number}")


def encode_records(records: list[FbxRecord], newline: bytes, depth: int = 0) -> Iterator[bytes | memoryview]:
    """Yield the text of `records` in chunks, reusing the original bytes of unmodified records."""
    line_start = newline + b"\t" * depth
    for record in records:
        yield (line_start if record.leading_text is None else record.leading_text) + record.name + b":"
        yield _format_values(record, line_start) if record.raw_values is None else record.raw_values
        if record.children is not None:
            yield from encode_records(record.children, newline, depth + 1)
            yield record.closing_text or line_start + b"}"


def _parse_values(name: bytes, text: bytes) -> tuple[str, list[Any]]:
    tokens = _VALUE_PATTERN.findall(text)
    if name == b"Content":
        return "R", [b"".join(base64.b64decode(quoted) for quoted, _ in tokens)]
    if name == b"P":
        number_code = _INTEGER_PROPERTY_CODES.get(tokens[1][0], "D") if len(tokens) > 1 else "D"
    elif name in (b"C", b"Node", b"RootNode") or len(tokens) > 1:  # these hold 64-bit object IDs
        number_code = "L"
    else:
        number_code = "D" if name == b"Default" else "I"
    pairs = [_parse_scalar(bare, number_code) if bare else _parse_string(quoted, name) for quoted, bare in tokens]
    return "".join(code for code, _ in pairs), [value for _, value in pairs]


def _parse_scalar(token: bytes, number_code: str) -> tuple[str, Any]:
    if len(token) == 1 and token.isalpha():
        return "C", token[0]
    if number_code != "D" and _INTEGER_PATTERN.fullmatch(token):
        number = (int(token) + 2**63) % 2**64 - 2**63
        return number_code if abs(number) < 2**31 else "L", number
    try:
        return "D", float(token)
    except ValueError:  # Windows writes NaN as -1.#IND
        return "D", float("nan")


def _parse_string(quoted: bytes, record_name: bytes) -> tuple[str, bytes]:
    kind, separator, name = quoted.replace(b"&quot;", b'"').partition(b"::")
    return "S", name + NAME_SEPARATOR + kind if separator and record_name != b"P" else kind + separator + name


def _decode_array(body: bytes, name: bytes, code: str, count: int) -> Array:
    tokens = body.partition(b":")[2].replace(b",", b" ").split()
    if len(tokens) != count:
        raise AssetError(f"the file is damaged: array {name.decode()} has {len(tokens):,} items, expected {count:,}")
    if name == b"KeyAttrDataFloat" and all(map(_INTEGER_PATTERN.fullmatch, tokens)):  # the bit patterns of floats
        return np.array(list(map(int, tokens)), np.int64).astype("<i4").view("<f4")
    numbers = np.array(list(map(int, tokens)), np.int64) if code in "il" else numeric_text.parse_numbers(tokens)
    return numbers.astype(ARRAY_DTYPES[code])


def _format_values(record: FbxRecord, line_start: bytes) -> bytes:
    if record.type_codes not in ARRAY_DTYPES:
        values = b",".join(map(_format_value, record.type_codes, record.values))
        return b" " + values.removeprefix(b" ") + b" {" * (record.children is not None)
    items = record.decode_array().view("<i4") if record.name == b"KeyAttrDataFloat" else record.decode_array()
    tokens = [b"%r" % item for item in items.tolist()]
    rows = (b",".join(tokens[start : start + _ITEMS_PER_LINE]) for start in range(0, len(tokens), _ITEMS_PER_LINE))
    row_separator = b"," + line_start.rstrip(b"\t")  # three.js ignores a continuation line that is indented
    return b" *%d {%b\ta: %b%b}" % (len(tokens), line_start, row_separator.join(rows), line_start)


def _format_value(code: str, value: Any) -> bytes:
    """Like Autodesk's writer, put a space before a string and none before a number. three.js depends on both."""
    if code == "S":
        return b' "%b"' % b"::".join(reversed(value.split(NAME_SEPARATOR))).replace(b'"', b"&quot;")
    return bytes([value]) if code == "C" else b"%r" % value
