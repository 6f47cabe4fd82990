"""Users' files, as people save them."""

import datetime
import gzip
import json
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

import keylab
from keylab.advice import sampling
from keylab.advice.reading import Reader
from keylab.advice.sampling import RecordSample

CLEAN = 'id,first_name,zip\n007,"Zoë; 李",NA\n2,"a ""b""",\n3,=1+1,01234\n'
RECORDS = {
    "007": {"first_name": "Zoë; 李", "zip": "NA"},
    "2": {"first_name": 'a "b"', "zip": ""},
    "3": {"first_name": "=1+1", "zip": "01234"},
}
ROWS = [{"id": name, **record} for name, record in RECORDS.items()]


@pytest.fixture
def read(tmp_path):
    def read(content, name="file.csv", key=None, **options):
        if isinstance(content, str | bytes):
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
            content = tmp_path / name
        reader = Reader(key, **options)
        read.notes = reader.notes
        return dict(item for _, item in RecordSample(reader.rows(content), key).weighted())

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ", "),
        CLEAN.rstrip("\n"),
        "\n,,\n" + CLEAN.replace("\n", "\n\n , ,\n"),
        CLEAN.replace("id,first_name,zip", " ID ,First Name, Zip"),
        CLEAN.replace("id,first_name,zip", '"id","first_name","zip"'),
        CLEAN.replace("\n", ",,\n"),
        "Staff list\n" + CLEAN,
        "Staff, by name, in May, sorted\n\n" + CLEAN,
        "Staff list;;\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Person,,Address\n" + CLEAN,
        CLEAN + "Total,,3\n",
        CLEAN + ",Grand total:\n\n",
        pd.DataFrame(ROWS).to_csv(),
    ],
)
def test_csv_variants_read_as_the_clean_file(read, content):
    assert read(content) == RECORDS


def test_other_formats_read_as_the_clean_file(read, tmp_path):
    lines = "\r\n\r\n".join(map(json.dumps, ROWS))
    pd.DataFrame(ROWS).to_parquet(tmp_path / "file.parquet")
    assert (
        read("\ufeff" + lines, "file.JSONL")
        == read("\ufeff" + json.dumps(ROWS, indent=2), "file.json")
        == RECORDS
    )
    assert read(tmp_path / "file.parquet") == read(iter(ROWS), key="ID") == RECORDS
    assert read(pd.DataFrame(ROWS)) == read(pd.DataFrame(ROWS).set_index("id")) == RECORDS
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == RECORDS
    assert read("номер;имя\n1;Ка\n", key="Номер") == {"1": {"имя": "Ка"}}  # noqa: RUF001


@pytest.mark.parametrize("delimiter", ";\t|")
def test_a_comma_in_a_name_is_not_the_delimiter(read, delimiter):
    assert read("id;Price, EUR\n1;2,50\n".replace(";", delimiter)) == {"1": {"price,_eur": "2,50"}}


def test_a_filtered_frames_row_numbers_are_no_field(read, tmp_path):
    pd.DataFrame(ROWS, index=[7, 3, 9]).to_parquet(tmp_path / "file.parquet")
    assert read(tmp_path / "file.parquet") == RECORDS


def test_what_is_left_out_is_mentioned_without_its_values(read):
    read("Payroll\n" + CLEAN + "Total,,3\n")
    assert read.notes == [
        "Line 2 is taken as the header, and what is above as a title.",
        "Line 6 is taken to hold totals, and left out.",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,a\n#1,'x'\ntotal,y\n", {"#1": {"a": "'x'"}, "total": {"a": "y"}}),
        ("id,2025\n1,2\n", {"1": {"2025": "2"}}),
        ("id\nsum\ntotal\n", {"sum": {}, "total": {}}),
        ("a,b\nx,OR\ny,ID\n", {"1": {"a": "x", "b": "OR"}, "2": {"a": "y", "b": "ID"}}),
    ],
)
def test_records_are_not_taken_for_titles_totals_or_comments(read, content, expected):
    assert read(content) == expected


@pytest.mark.parametrize("titles", [['"Up', "On", '7"'], ['"Up" it is', "On"], ['"Up', "On"]])
def test_a_bare_quote_in_a_tsv_is_a_character(read, titles):
    titles = ["plain"] * 50 + titles
    content = "id\ttitle\n" + "".join(f"{n}\t{title}\n" for n, title in enumerate(titles))
    assert read(content, "a.tsv") == {str(n): {"title": title} for n, title in enumerate(titles)}


def test_a_quoted_line_break_in_a_tsv_stays_in_its_value(read):
    assert read('id\ta\tb\n1\t"x\ny"\tz\n', "a.tsv") == {"1": {"a": "x\ny", "b": "z"}}


def test_gzip_and_wrapped_json(read):
    wrapped = json.dumps({"box": [1, [2]], "errors": [], "page": {"rows": ROWS}, "count": 3})
    assert read(wrapped, "a.json") == read(gzip.compress(wrapped.encode()), "a.json.gz") == RECORDS
    assert read(gzip.compress(CLEAN.encode()), "it's [a] *.CSV.GZ") == RECORDS


def test_a_workbook_keeps_its_types(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Stock"],
        [],
        ["ID", "Code", "Left"],
        [1, "007", 2.5],
        [2, "B"],
        ["Total", None, 3],
    ]:
        book.active.append(row)
    book.create_sheet().append(["other"])
    book.save(tmp_path / "a.xlsx")
    expected = {"1": {"code": "007", "left": 2.5}, "2": {"code": "B", "left": None}}
    assert read(tmp_path / "a.xlsx") == expected
    assert "Only the first of 2 sheets was read." in read.notes


def test_composite_nested_and_absent_keys(read):
    films = "Title,Year,by\nA,1954,x\nA,1997,y\n"
    assert read(films, key="title, year") == {"A:1954": {"by": "x"}, "A:1997": {"by": "y"}}
    assert read(films)["2"] == {"title": "A", "year": "1997", "by": "y"}
    rows = [{"_id": {"$oid": "6f"}, "a": "x"}]
    assert read(rows, key="_id.$oid") == {"6f": {"a": "x"}}
    assert rows == [{"_id": {"$oid": "6f"}, "a": "x"}]
    assert set(read([{"id": 5, "a": "x"}, {"ID": 7, "a": "y"}])) == {"5", "7"}
    assert read([{"a.b,c": 1, "a": "x"}], key="a.b,c") == {"1": {"a": "x"}}
    with pytest.raises(keylab.FormatError, match="no column 'id', only title, year, by"):
        read(films, key="id")


@pytest.mark.parametrize(
    ("index", "key"),
    [
        (pd.RangeIndex(5, 9, 2, name="id"), None),
        (pd.Index(["5", "7"], name="id"), None),
        (pd.Index([Decimal(5), Decimal(7)], name="id"), None),
        (pd.Index(["5", "7"]), "index"),
    ],
)
def test_the_id_may_be_the_index_of_a_frame_or_its_parquet(read, tmp_path, index, key):
    frame = pd.DataFrame({"a": ["x", "y"]}, index=index)
    frame.to_parquet(tmp_path / "a.parquet")
    expected = {"5": {"a": "x"}, "7": {"a": "y"}}
    assert read(frame, key=key) == read(tmp_path / "a.parquet", key=key) == expected


def test_a_parquet_folder_with_partitions(read, tmp_path):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "year=1", partition_cols=["first_name"])
    (tmp_path / "year=1/_SUCCESS").touch()
    assert read(tmp_path / "year=1") == RECORDS


def test_typed_values_stay_as_they_are(read, tmp_path):
    frame = pd.DataFrame(
        {
            "id": [1, 2],
            "n": pd.array([2**53 + 1, None], dtype="Int64"),
            "x": [0.5, np.nan],
            "on": [True, False],
        }
    )
    frame.to_parquet(tmp_path / "file.parquet")
    expected = '{"1": {"n": 9007199254740993, "on": true, "x": 0.5}, '
    expected += '"2": {"n": null, "on": false, "x": null}}'
    as_json = json.dumps(
        [{"id": int(name), **record} for name, record in json.loads(expected).items()]
    )
    for records in (read(frame), read(tmp_path / "file.parquet"), read(as_json, "file.json")):
        assert json.dumps(records, sort_keys=True) == expected
    assert read(
        [
            {
                "id": 1,
                "day": datetime.date(2026, 1, 2),
                "price": Decimal("1.10"),
                "tags": np.array([1]),
            }
        ]
    ) == {"1": {"day": "2026-01-02", "price": "1.10", "tags": [1]}}


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("7,Ka,2.5\n8,Bo,3\n", "a.csv", "no header, as line 1 holds values: add a line"),
        ("Ka,free\nBo,free\n", "a.csv", "no header"),
        ("id,a,b\n1,2\n2,3,4\n3,4,5\n", "a.csv", "line 2 has 2 values and the header 3"),
        ("id,a\n1,2\n", "a.csv.gz", "not valid csv .Not a gzipped file"),
        ('{"a": [{"id": 1, "x": 1}], "b": [{"id": 2, "x": 1}]}', "a.json", "several lists"),
        ('{"u1": {"a": 1}, "u2": {"a": 2}}', "a.json", "no list of records"),
        ('[{"id": 1, "a": 2}] [{"id": 2, "a": 2}]', "a.json", "not valid json"),
        (CLEAN + "2,x,y\n", "a.csv", "line 5 repeats the id '2'"),
        ('{"id": 1, "a": 2}\n{"a": 3}', "a.jsonl", "line 2 has no column 'id'"),
        ('{"id": 1, "a": 2}\n{"id": null, "a": 3}', "a.jsonl", "line 2 has an empty id"),
        (CLEAN + " ,x,y\n", "a.csv", "line 5 has an empty id"),
        (CLEAN + "4,x,y,z\n", "a.csv", "line 5 has 4 values"),
        (CLEAN + '4,"x,y\n', "a.csv", "check its quotes"),
        ("id,a,A\n1,2,3\n", "a.csv", "two columns are named 'a'"),
        ("id,,a\n1,2,3\n", "a.csv", "column 2 has values but no name"),
        ('{"id": 1, "a": 2}\n{"id": 2}', "a.jsonl", "id and nothing else"),
        (
            "id,name\n1,Zoë\n".encode("cp1252"),
            "a.csv",
            "not UTF-8 text: save it as UTF-8, or name its encoding",
        ),
        (CLEAN.encode("utf-16"), "a.csv", "not UTF-8"),
        ("id,a\n1,2\n".encode("utf-16-le"), "a.csv", "not UTF-8"),
        ("", "a.csv", "no records"),
        ("id,a\n", "a.csv", "no records"),
        ("", "a.json", "no records"),
        ("[]", "a.json", "no list of records"),
        ("PAR1", "a.parquet", "not valid parquet"),
        ("PK", "a.xlsx", "not valid xlsx"),
        ("PK", "a.ods", "save it as one"),
        ('{"id": 1, "a": 2}\n{"id": 2, "a": 2}', "a.json", "name it .jsonl"),
        ('[{"id": 1, "a": 2}, {"id"', "a.json", "not valid json"),
        ('[{"id": 1, "a": 2}, 1]', "a.json", "record 2 is a int"),
        ('{"id": 1, "a": 2}\n{"id": 2,', "a.jsonl", "line 2 is not valid JSON"),
        ('{"id": 1.5, "a": 2}', "a.jsonl", "text or a whole number"),
        ('{"id": 1, "a": Infinity}', "a.jsonl", "JSON cannot hold"),
        ('{"id": 1, "a": "\\ud800"}', "a.jsonl", "surrogate"),
        ('{"id": 1, "a": 2}\n{"id": "1", "a": 2}', "a.jsonl", "repeats the id"),
    ],
)
def test_what_is_wrong_gets_one_line_with_the_cause(read, content, name, message):
    with pytest.raises(keylab.FormatError, match=message) as error:
        read(content, name)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("make", "name", "message"),
    [
        (lambda: "id,a\n1," + "x" * 17_000_000, "a.csv", "16 MB"),
        (lambda: '[{"id": 1, "a": "' + "x" * 17_000_000 + '"}]', "a.json", "16 MB"),
        (lambda: "[" * 1_000_000, "a.json", "32 deep"),
        (lambda: '{"id": 1, "a": ' + "[" * 1_000_000, "a.jsonl", "32 deep"),
        (lambda: '{"id": 1, "a": ' + "[" * 40 + "]" * 40 + "}", "a.jsonl", "32 deep"),
        (lambda: [{"id": n, f"field{n}": 1} for n in range(2_000)], "", "1,000 fields"),
    ],
)
def test_input_past_a_limit_is_refused(read, make, name, message):
    with pytest.raises(keylab.TooBig, match=message):
        read(make(), name)


def test_a_quote_that_is_never_closed_does_not_take_in_the_whole_file(read):
    with pytest.raises(keylab.FormatError, match=r"line 2 .*limit \(16000000\).*check its quotes"):
        read('id,a\n1,"' + "xxxxxxxxxxxxxxxx\n" * 1_000_000)


def test_without_the_extras_only_parquet_and_the_panel_are_refused(tmp_path):
    pd.DataFrame(ROWS).to_parquet(tmp_path / "a.parquet")
    program = """
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "ipywidgets", "IPython"]))  # importing one now fails
import pandas as pd, pytest, keylab, keylab.cli

advice = keylab.advise(pd.DataFrame({"id": ["ka", "bo"]}))
advice.report("report.html")
advice.save("advice.json")
assert list(keylab.load("advice.json").table.layout) == ["KeyPerId", "OneSet", "Buckets"]
with pytest.raises(ImportError, match=r'pip install ".\\[lab\\]"'):
    advice.what_if()
sys.exit(keylab.cli.main(["advise", "a.parquet"]))
"""
    run = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    (error,) = run.stderr.splitlines()
    assert run.returncode == 2 and 'pip install ".[parquet]"' in error


def test_a_long_input_is_sampled_from_end_to_end_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(sampling, "KEPT_RECORDS", 200)
    monkeypatch.setattr(sampling, "IDS_REMEMBERED", 1_000)
    tracemalloc.start()
    sample = RecordSample((("", {"id": n, "note": f"{n:0500}"}) for n in range(30_000)), "id")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # the input is 15 MB
    assert {int(name) // 3_000 for _, (name, _) in sample.weighted()} == set(range(10))
