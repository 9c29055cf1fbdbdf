import csv
import io
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga import MingaError, sweep
from minga.sdk.sweeps import values_in
from minga.sdk.tables import jobs_for_files, jobs_in_table


def read(path, inputs=("in",)):
    return [{k: v for k, v in job.items() if k != "#"} for job in jobs_in_table(path, inputs)]


@pytest.mark.parametrize(
    "table",
    [
        "name,in,args\na,x.txt,007 1e5\n",
        "```csv\nname,in,args\na,x.txt,007 1e5\n```\n",
        ",name,in,args\n0,a,x.txt,007 1e5\n",
        "\ufeffName;IN ;Args\r\n\r\na; x.txt;007 1e5\r\n;;\r\n",
        'My jobs, by name\n\nname\tin\targs\t\na\t"x.txt"\t007 1e5\t\n',
        '\n{"Name": "a", "in": "x.txt", "args": "007 1e5"}\n',
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, table):
    (tmp_path / "x.txt").touch()
    (tmp_path / "jobs").write_bytes(table.encode())
    jobs = read(tmp_path / "jobs")
    assert jobs == [{"name": "a", "in": str(tmp_path / "x.txt"), "args": "007 1e5"}]


@pytest.mark.parametrize(
    ("table", "said"),
    [
        (
            "name,memroy\na,1\n",
            "line 1: 'memroy' is not an input or a setting; did you mean 'memory'",
        ),
        ("name,args\na,1,2\n", "line 2: '2' is under no heading"),
        ("name,Name\na,b\n", "two columns named 'name'"),
        ('name,args\na,"b c" d\n', "line 2: .*group arguments with '"),
        ("a,b\n", "it has no header"),
        ('{"name": "a"}\n[1]\n', "line 2 is not a JSON object"),
    ],
)
def test_a_mistake_in_a_table_is_named(tmp_path, table, said):
    (tmp_path / "jobs").write_text(table)
    with pytest.raises(MingaError, match=said):
        list(jobs_in_table(tmp_path / "jobs", ["in"]))


def test_jobs_are_named_after_their_files():
    paths = map(Path, ["a.txt", "b.txt", "b.csv", "x/c.txt", "y/C.txt"])
    names = [job["name"] for job in jobs_for_files(list(paths), ["in"])]
    assert names == ["a", "b.txt", "b.csv", "x_c.txt", "y_C.txt"]


@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from([[], [["Läufe vom März"]], [["sep=;"], []]]),
    form=st.sampled_from(["NFC", "NFD"]),
    slash=st.sampled_from("/\\"),
)
def test_every_way_of_saving_gives_the_same_jobs(
    tmp_path_factory, encoding, separator, line_end, case, title, form, slash
):
    folder = tmp_path_factory.getbasetemp() / "saved"
    (source := folder / "my data/café 1.txt").parent.mkdir(parents=True, exist_ok=True)
    source.touch()
    written = unicodedata.normalize(form, f"my data{slash}café 1.txt")
    rows = [*title, map(case, ["name", "in", "args"]), [], ["007", written, "1e5 1,5;x"], ["", ""]]
    text = io.StringIO("\ufeff" if encoding == "utf-16-be" else "", newline="")
    text.seek(0, io.SEEK_END)
    csv.writer(text, delimiter=separator, lineterminator=line_end).writerows(rows)
    (folder / "jobs.csv").write_bytes(text.getvalue().encode(encoding))
    assert read(folder / "jobs.csv") == [{"name": "007", "in": str(source), "args": "1e5 1,5;x"}]


@pytest.mark.parametrize(
    ("content", "said"),
    [("name\na\ncafé\n".encode("cp1252"), "line 3 is not text in UTF-8"), (b"PK\3\4", "workbook")],
)
def test_what_is_not_text_is_named(tmp_path, content, said):
    (tmp_path / "jobs").write_bytes(content)
    with pytest.raises(MingaError, match=said):
        read(tmp_path / "jobs")


def test_json_keeps_arguments_as_they_were_typed(tmp_path):
    (tmp_path / "jobs").write_text('{"args": [1e5, 1.10, -0, true, NaN]}')
    assert read(tmp_path / "jobs") == [{"args": ["1e5", "1.10", "-0", "true", "NaN"]}]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("007, 1e5,a b", ["007", "1e5", "a b"]),
        ("1..3,10", ["1", "2", "3", "10"]),
        ("008..010", ["008", "009", "010"]),
        ("0..0.3:0.1", ["0.0", "0.1", "0.2", "0.3"]),
        ("2..-2:-2", ["2", "0", "-2"]),
    ],
)
def test_swept_values_are_exact(text, values):
    assert values_in(text) == values


@pytest.mark.parametrize("text", ["", "1,,2", "3..1", "0..1:0", "0.1..0.5", "1..x", "1..99999999"])
def test_unclear_swept_values_are_refused(text):
    with pytest.raises(MingaError):
        values_in(text)


def test_a_sweep_makes_every_combination():
    jobs = list(sweep({"rate": [0.5, "a b"], "in": [Path("x/y.txt")]}, "--rate={rate} {{z}}"))
    assert jobs == [
        {"name": "rate=0.5,in=y.txt", "args": ["--rate=0.5", "{z}"], "in": Path("x/y.txt")},
        {"name": "rate=a b,in=y.txt", "args": ["--rate=a b", "{z}"], "in": Path("x/y.txt")},
    ]
    crossed = sweep({"n": range(2)}, jobs=[{"name": "a", "args": "-v"}])
    assert [(job["name"], job["args"]) for job in crossed] == [
        ("a,n=0", ["-v", "0"]),
        ("a,n=1", ["-v", "1"]),
    ]
    with pytest.raises(MingaError, match=r"name \{rat\}.*did you mean 'rate'"):
        list(sweep({"rate": [1]}, "{rat}"))
