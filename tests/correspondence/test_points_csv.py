import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canon_core.correspondence.points_csv import read_points, write_points
from canon_core.errors import UsageError
from canon_core.formats import csv_table

CLEAN = "name,x,y,z\nnose,0.5,-1.25,2\ntail,1234.5,0,-0.125\n"
POINTS = [[0.5, -1.25, 2], [1234.5, 0, -0.125]]


def read_content(directory, content):
    (directory / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_points(directory / "in.csv")


def round_trip_content(directory, content):
    table = read_content(directory, content)
    write_points(directory / "out.csv", table, table.points, np.full(len(table.points), 0.5))
    return (directory / "out.csv").read_bytes()


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", ").replace("x, y, z", "X, Y, Z "),
        "Landmarks of a cow,,,\n\n" + CLEAN.replace("\ntail", "\n,,,\n\n# the rear\ntail") + ",,,\n",
        CLEAN.replace("\n", ",,\n"),
        'name,x,y,z\nnose,"0,5","-1,25",2\ntail,"1.234,5",0,"-0,125"\n',
        'name,x,y,z\nnose,5E-01,\u22121.25,+2\ntail,"1,234.5",0,-.125\n',
    ],
)
def test_spreadsheet_variants_equal_clean_file(tmp_path, content):
    assert read_content(tmp_path, content).points.tolist() == POINTS
    assert round_trip_content(tmp_path, content) == round_trip_content(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header"),
        ("1,2,3\n", "no header"),
        ("x,y,z\n\n", "no points"),
        ("x,y,z,X\n1,2,3,4\n", "two columns are named x"),
        ("x,y,z\n1,2,3\n0,5,1,5,2,5\n", "line 3: the row has 6 cells, but the header has 3.*Decimal commas"),
        ('x,y,z\n"1,234",2,3\n', "line 2: x is '1,234'.*decimals or thousands"),
        ("x;y;z\n0,5;2;3\n1;2.5;3\n", "line 3: y is '2.5'.*decimal comma"),
        ("x,y,z\n\n1,2\n", "line 3: z is empty"),
        ("x,y,z\n1,nan,3\n", "line 2: y is 'nan'"),
        ("x,y,z\n1,2,#REF!\n", "line 2: z is '#REF!'"),
        (CLEAN.encode("utf-16"), "UTF-16"),
    ],
)
def test_invalid_or_ambiguous_file_is_rejected(tmp_path, content, cause):
    with pytest.raises(UsageError, match=cause):
        read_content(tmp_path, content)


def test_oversized_file_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_table, "MAX_BYTES", 20)
    with pytest.raises(UsageError, match="exceeds the limit"):
        read_content(tmp_path, CLEAN)


def test_other_columns_pass_through_as_text(tmp_path):
    content = 'z,=head,x,y,confidence\n1,=1+1,2,3,high\n1,"a,\nb",2,3,-0.5\n1,@x,2,3,-1+2\n'
    assert list(csv.reader(round_trip_content(tmp_path, content).decode().splitlines(keepends=True))) == [
        ["z", "'=head", "x", "y", "source_confidence", "confidence"],
        ["1.0", "'=1+1", "2.0", "3.0", "high", "0.500"],
        ["1.0", "a,\nb", "2.0", "3.0", "-0.5", "0.500"],
        ["1.0", "'@x", "2.0", "3.0", "'-1+2", "0.500"],
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig"])
def test_text_keeps_its_encoding(tmp_path, encoding):
    content = round_trip_content(tmp_path, "name,x,y,z\nSchädel,1,2,3\n".encode(encoding))
    assert content == "name,x,y,z,confidence\r\nSchädel,1.0,2.0,3.0,0.500\r\n".encode(encoding)


@given(st.lists(st.tuples(*[st.floats(-1e7, 1e7)] * 3), min_size=1, max_size=5))
def test_coordinates_round_trip(tmp_path_factory, points):
    directory = tmp_path_factory.mktemp("points")
    content = round_trip_content(
        directory, "x;y;z\n" + "\n".join(";".join(map(repr, row)).replace(".", ",") for row in points)
    )
    np.testing.assert_allclose(read_content(directory, content).points, points, rtol=1e-8)
