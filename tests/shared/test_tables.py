import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import read_table, read_text, to_csv

CLEAN = "file,skin_tone\na.jpg,NA\nb.jpg,None\n"


def read(tmp_path, content, columns=(("file", "path"), "skin tone")):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(tmp_path / "t.csv", columns)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,\n", ",,\n")),
        "Labels, by file\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("file,skin_tone", '"Path", "Skin Tone" '),
        CLEAN.replace("b.jpg", "file,skin_tone\nb.jpg"),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, text):
    assert read(tmp_path, text).to_dict("list") == {"file": ["a.jpg", "b.jpg"], "skin_tone": ["NA", "None"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("file,skin_tone\n", "no rows"),
        ("file,race\na,b\n", "no column skin_tone. Line 1 has: file, race"),
        (CLEAN + "c.jpg,dark,brown\n", "line 4: more cells"),
        (CLEAN + 'c.jpg,"dark\nd.jpg,light\n', "line 4: a quotation mark"),
        ("file,skin_tone,File\na,b,c\n", "more than one column named file"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text"),
    ],
)
def test_unusable_files_name_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_rows_keep_their_line_numbers(tmp_path):
    assert list(read(tmp_path, 'Title\nprompt\n\n"two\nlines"\nlast\n', ["prompt"]).index) == [4, 6]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text('=+-@ \t\r\n,"a(', min_size=1))
def test_no_written_cell_is_a_formula(text):
    rows = list(csv.reader(io.StringIO(to_csv(pd.DataFrame({text: [text], "n": ["-1.5"]})), newline="")))
    assert [row[0].removeprefix("'") for row in rows] == [io.StringIO(text, newline=None).read()] * 2
    assert not any(row[0].lstrip().startswith(tuple("=+-@")) for row in rows)
    assert rows[1][1] == "-1.5"


@given(st.text("ab ,;\néñßÄ€“–Ã", min_size=3), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_text_is_read_in_the_usual_encodings(tmp_path_factory, text, encoding):
    path = tmp_path_factory.getbasetemp() / "text"
    path.write_bytes(f"a café {text}".encode(encoding))
    assert read_text(path) == f"a café {text}"


TABLE = pd.DataFrame({"File": ["a.jpg", "b.jpg"], "age": [3, None], "race": ["NA", "Métis"]})


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.xlsx", lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1)),
        ("t.parquet", TABLE.to_parquet),
        ("t.jsonl", lambda path: TABLE.to_json(path, orient="records", lines=True)),
        ("t.json", lambda path: TABLE.to_json(path, orient="records", lines=True)),
        *(("t.JSON", lambda path, o=o: TABLE.to_json(path, orient=o)) for o in ("records", "columns", "split")),
        ("t.json", lambda path: TABLE.to_json(path, orient="table", index=False)),
    ],
)
def test_other_formats_read_alike(tmp_path, name, write):
    write(tmp_path / name)
    table = read_table(tmp_path / name, ["file", "race"])
    assert table.to_dict("list") == {"file": ["a.jpg", "b.jpg"], "age": ["3", ""], "race": ["NA", "Métis"]}


def test_a_workbook_must_leave_no_doubt_about_its_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        TABLE[["File"]].to_excel(book, sheet_name="Notes")
        TABLE.to_excel(book, sheet_name="Labels")
    assert len(read_table(tmp_path / "t.xlsx", ["file", "race"])) == 2
    with pytest.raises(UserError, match="several sheets: Notes, Labels"):
        read_table(tmp_path / "t.xlsx", ["file"])


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.json"])
def test_damaged_files_are_named(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(UserError, match=name):
        read_table(tmp_path / name, ["file"])


@given(st.lists(st.lists(st.sampled_from(["", " ", "a", " b c ", "NA", "1.0", "é", "file"]), max_size=2), min_size=1))
def test_plain_and_quoted_files_read_alike(tmp_path_factory, rows):
    def written(quote):
        text = "".join(",".join(f"{quote}{cell}{quote}" for cell in row) + "\n" for row in [*rows, ["x", "y"]])
        return read(tmp_path_factory.getbasetemp(), "Title\nfile,skin_tone\n" + text)

    pd.testing.assert_frame_equal(written(""), written('"'), check_index_type=False)
