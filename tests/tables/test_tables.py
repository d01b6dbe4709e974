import csv
import datetime

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiffin import TiffinError
from tiffin.tables import CategoricalColumn, normalize_name, read_table, write_categorical_table, write_table

HEADER = ["person", "food name"]
ROWS = [["007", "Crème brûlée"], ["Zoë", "Rice, fried"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        'Person,Food Name\n007,Crème brûlée\nZoë,"Rice, fried"',
        "person;food_name\r\n007;Crème brûlée\r\nZoë;Rice, fried\r\n;\r\n",
        "sep=|\nPERSON|FOODNAME\n007|Crème brûlée\nZoë|Rice, fried\n",
        "My diary, 2024\r\rperson\tfood name\r007\t Crème brûlée \r\rZoë\tRice, fried\r",
        'person, food name\n007, Crème brûlée,\nperson, food name\nZoë, "Rice, fried"\n',
    ],
)
def test_dialects_and_encodings_give_equal_rows(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    table = read_table(tmp_path / "t.csv", HEADER)
    assert (table.rows, table.find("food name")) == (ROWS, 1)


def test_single_column_keeps_commas_and_literal_quotes(tmp_path):
    (tmp_path / "t.csv").write_text('food name\nRice, fried\n"Big" burger\n')
    assert read_table(tmp_path / "t.csv", HEADER).get_column(0) == ["Rice, fried", '"Big" burger']


def test_workbook_skips_its_cover_sheet_and_gives_text(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet("Data")
    for row in [["Title"], [], ["person", "food name"], [7, datetime.datetime(2024, 3, 2, 8, 5)]]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", HEADER)
    assert (table.sheet, table.rows, table.lines) == ("Data", [["7", "2024-03-02 08:05:00"]], [4])
    sheet["XFD1000000"] = "stray"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(TiffinError, match="spans over"):
        read_table(tmp_path / "t.xlsx", HEADER)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"person,food name\na,rice, fried\n", "line 2 has 3 cells"),
        (b'person,food name\na,"rice\nb,tea\n', "line 2: a cell has a stray quotation"),
        (b"\x89PNG\0\0", "isn't text"),
        (b"PK\x03\x04 cut short", "can't be read as a workbook"),
    ],
)
def test_malformed_file_raises(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(TiffinError, match=message):
        read_table(tmp_path / "t.csv", HEADER)


@given(st.lists(st.text("'=+-@\",;\n\t aé").map(str.strip), min_size=1))
def test_formula_escaping_round_trips(tmp_path_factory, names):
    row_path, categorical_path = (
        tmp_path_factory.getbasetemp() / name for name in ("plain.csv", "coded.csv")
    )
    write_table(row_path, HEADER, [(name, -1.5) for name in names])
    rows = np.arange(len(names))
    write_categorical_table(
        categorical_path, HEADER, [[CategoricalColumn(names, rows), CategoricalColumn([-1.5], rows * 0)]]
    )
    assert row_path.read_bytes() == categorical_path.read_bytes()
    with row_path.open(newline="", encoding="utf-8") as file:
        assert not any(row[0].startswith(("=", "+", "-", "@")) for row in csv.reader(file))
    assert read_table(row_path, HEADER).rows == [[name, "-1.5"] for name in names]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp932", ["牛丼", "豆腐"]),
        ("gbk", ["鱼", "面条"]),
        ("big5", ["滷肉飯"]),
        ("cp949", ["김치"]),
        ("cp874", ["ต้มยำ"]),
        ("cp1251", ["щи"]),
        ("cp1253", ["φέτα"]),
        ("cp1250", ["gołąbki"]),
        ("cp1250", ["svíčková", "kuřecí řízek", "čaj"]),
        ("cp1250", ["főzelék"]),
        *(
            ("cp1250", [name])
            for name in ("mięso", "pieczeń", "ciorbă", "ćevapi", "kroužků", "kůzle", "vepří")
        ),
        ("cp1254", ["şiş kebap"]),
        ("cp1256", ["حمص"]),
        ("mac_roman", ["crème brûlée"]),
    ],
)
def test_regional_code_page_requires_encoding(tmp_path, encoding, names):
    path, text = tmp_path / "t.csv", "\n".join(["food name", *names])
    path.write_bytes(text.encode(encoding))
    with pytest.raises(TiffinError, match="--encoding"):
        read_table(path, HEADER)
    assert read_table(path, HEADER, encoding=encoding).get_column(0) == names
    path.write_bytes(text.encode())
    assert read_table(path, HEADER, encoding=encoding).get_column(0) == names


def test_western_european_text_is_decoded_as_windows_1252(tmp_path, caplog):
    names = ["Crème brûlée", "pão", "limões", "jäätelö", "süße Größe", "œuf à la coque", "½ jalapeño – 5 µg"]
    names += [
        "Ben & Jerry’s®",
        "smørrebrød",
        "tiramisù",
        "AÇAÍ",
        "“café”",
        "maçã",
        "pêssego",
        "crêpe",
        "æble",
        "piña",
    ]
    (tmp_path / "t.csv").write_bytes("\n".join(["food name", *names]).encode("cp1252"))
    assert read_table(tmp_path / "t.csv", HEADER).get_column(0) == names
    assert "Windows-1252" in caplog.text


def test_r_backslash_escapes_are_decoded_but_windows_paths_are_not(tmp_path):
    for cell, expected in ((r'"6\" \"sub\""', '6" "sub"'), ('"C:\\meals\\"', "C:\\meals\\")):
        (tmp_path / "t.txt").write_text(f'"person","food name"\n"a",{cell}\n')
        assert read_table(tmp_path / "t.txt", HEADER).rows == [["a", expected]]


def test_normalize_name_merges_only_spellings_of_one_name():
    def count_keys(*names):
        return len({normalize_name(name, ignore_punctuation=True, ignore_accents=True) for name in names})

    assert count_keys("Pâté Thai", "pate_thai", "PateThai.", "ｐａｔｅ-thai") == 1
    assert count_keys("दाल", "दिल", "1.5", "15", "ぱん", "ばん", "🍕", "🍔") == 8
