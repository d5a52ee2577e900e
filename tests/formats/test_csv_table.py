"""CSV files as spreadsheets save them."""

import pytest

from canon_core.errors import UsageError
from canon_core.formats.csv_table import read_csv_table


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_header_is_found_below_a_preamble(tmp_path, delimiter, encoding):
    text = "Exported table\r\n Path ,Split\r\n\r\n# comment\r\nstühle.glb, train\r\nb.glb\r\n"
    (tmp_path / "a.csv").write_bytes(text.replace(",", delimiter).encode(encoding))
    table = read_csv_table(tmp_path / "a.csv", ("path",), comment_prefix="#")
    expected = [(5, {"path": "stühle.glb", "split": "train"}), (6, {"path": "b.glb", "split": ""})]
    assert list(table.iter_records()) == expected
    assert (table.delimiter, table.has_bom) == (delimiter, encoding == "utf-8-sig")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no header line with the columns path"),
        (b"name,split\n", "no header line with the columns path"),
        (b"path,PATH\n", "line 1: two columns are named path"),
        ("path\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_csv_table(tmp_path / "a.csv", ("path",))
