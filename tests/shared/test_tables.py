import csv
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from efa_diffusers._shared.errors import UserError
from efa_diffusers._shared.tables import read_table, to_csv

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
        (CLEAN.encode("utf-16"), "not UTF-8"),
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
