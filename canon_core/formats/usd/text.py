"""Edits text USD at the byte level, because USD's parser rejects some encodings and its writer drops comments."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, field

from canon_core.errors import AssetError

_TOKEN_PATTERN = re.compile(
    rb"(?P<comment>(?:#|//)[^\r\n]*+|/\*.*?\*/)"
    rb"|(?P<string>\"{3}.*?\"{3}|'{3}.*?'{3}|\"(?:\\.|[^\"\\])*+\"|'(?:\\.|[^'\\])*+')"
    rb"|(?P<word>[\w:.\x80-\xff]++)|(?P<open>[({]|\[(?![^\[\]\"'@<#/]*+\]))|(?P<close>[)}\]])|(?P<end>[\r\n;])"
    rb"|@@@.*?@@@|@[^@]*+@|<[^>]*+>|\[[^\]]*+\]|\S",  # an array of plain numbers is one token
    re.DOTALL,
)
_PRIM_SPECIFIERS = (b"def", b"over", b"class")

_PrimPath = tuple[bytes, ...]


@dataclass
class _LayerIndex:
    """The byte offset of each prim's body, and the byte span of each property."""

    body_offsets: dict[_PrimPath, int] = field(default_factory=dict)
    property_spans: dict[tuple[_PrimPath, bytes], slice] = field(default_factory=dict)


def normalize_encoding(text: bytes) -> bytes:
    """Remove a byte-order mark, and backslash-escape the bytes in comments that are not valid UTF-8."""

    def escape_comment(token: re.Match[bytes]) -> bytes:
        return token[0].decode(errors="backslashreplace").encode() if token.lastgroup == "comment" else token[0]

    text = text.removeprefix(BOM_UTF8)
    if not _is_utf8(text) and not _is_utf8(text := _TOKEN_PATTERN.sub(escape_comment, text)):
        raise AssetError("the text outside comments is not UTF-8: save the file as UTF-8")
    return text


def has_comments(text: bytes) -> bool:
    """Return whether `text` has a comment other than the `#usda` header."""
    return any(token.lastgroup == "comment" and token.start() for token in _TOKEN_PATTERN.finditer(text))


def patch_properties(original: bytes, before: bytes, after: bytes) -> bytes:
    """Apply to `original` the property changes between `before` and `after`, which both come from USD's writer.

    Other changes are not applied, so the caller must verify the result.
    """
    old, new = _extract_properties(before), _extract_properties(after)
    index, newline = _index_layer(original), b"\r\n" if b"\r\n" in original[:4096] else b"\n"
    edits = []
    for key in (key for key in old | new if old.get(key) != new.get(key)):
        statement = newline.join(new.get(key, b"").splitlines())
        if key in index.property_spans:
            edits.append((index.property_spans[key], statement))
        elif start := index.body_offsets.get(key[0]):
            suffix = b"" if original[start : start + 1] in b"\r\n" else newline
            edits.append((slice(start, start), newline + b"    " * len(key[0]) + statement + suffix))
    chunks, offset = [], 0
    for span, statement in sorted(edits, key=lambda edit: edit[0].start):
        chunks += [original[offset : span.start], statement]
        offset = span.stop
    return b"".join([*chunks, original[offset:]])


def _is_utf8(text: bytes) -> bool:
    return text.isascii() or text.decode(errors="ignore").encode() == text


def _extract_properties(text: bytes) -> dict[tuple[_PrimPath, bytes], bytes]:
    return {key: text[span] for key, span in _index_layer(text).property_spans.items()}


def _index_layer(text: bytes) -> _LayerIndex:
    index = _LayerIndex()
    _index_prim_body((token for token in _TOKEN_PATTERN.finditer(text) if token.lastgroup != "comment"), (), index)
    return index


def _index_prim_body(tokens: Iterator[re.Match[bytes]], prim_path: _PrimPath, index: _LayerIndex) -> None:
    """Consume `tokens` up to the prim's closing brace, and add its properties and descendants to `index`."""
    statement: list[re.Match[bytes]] = []  # without the tokens inside brackets
    for token in tokens:
        is_prim = bool(statement) and statement[0][0] in _PRIM_SPECIFIERS
        if is_prim and token[0] == b"{":
            child_path = (*prim_path, next(part[0].strip(b"\"'") for part in statement if part.lastgroup == "string"))
            index.body_offsets[child_path], statement = token.end(), []
            _index_prim_body(tokens, child_path, index)
        elif token.lastgroup == "open":
            statement.append(_find_closing_bracket(tokens))
        elif token.lastgroup not in ("end", "close"):
            statement.append(token)
        elif not is_prim:
            equals_index = next((position for position, part in enumerate(statement) if part[0] == b"="), None)
            if names := [part[0] for part in statement[:equals_index] if part.lastgroup == "word"]:
                index.property_spans[prim_path, names[-1]] = slice(statement[0].start(), statement[-1].end())
            if token.lastgroup == "close":
                return
            statement = []


def _find_closing_bracket(tokens: Iterator[re.Match[bytes]]) -> re.Match[bytes]:
    depth = 1
    for token in tokens:
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if not depth:
            return token
    raise ValueError("a bracket is not closed")
