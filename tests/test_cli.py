import os
import subprocess
import sys
import zipfile

import pytest

import keylab
from keylab.cli import main
from tests.support import ROOT


@pytest.fixture
def people(tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("id,name\n" + "".join(f"{n},n{n}\n" for n in range(1, 50)))
    return path


@pytest.fixture
def ids(tmp_path):
    """Advice on these is much quicker than on records, whose layouts are searched for races."""
    path = tmp_path / "ids.csv"
    path.write_text("id\n" + "".join(f"{n}\n" for n in range(1, 50)))
    return path


def test_a_ceiling_that_nothing_meets_fails_and_still_reports(ids, tmp_path, capsys):
    status = main(
        [
            "advise",
            str(ids),
            "--size",
            "100k",
            "--max-memory",
            "1kB",
            "--out",
            str(tmp_path / "r.html"),
        ]
    )
    assert status == 3
    assert (
        capsys.readouterr().err
        == "keylab: No layout meets the constraints at 100k ids (forecast).\n"
    )
    assert "over the ceiling" in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "required"),
        ("advise absent.csv", "no file absent.csv"),
        ("advise {} --key code", "no column 'code'"),
        ("advise {} --size lots", "not a size"),
        ("advise {} --size 1.5", "whole number"),
        ("advise {} --ttl 0", "ttl must"),
        ("advise {} --encoding klingon", "no encoding"),
        ("advise {} --out {}", ".html, .md or .json"),
        ("advise {} --out absent/report.html", "folder that exists"),
        ("advise dump.rdb", "Run: keylab audit dump.rdb"),
        ("audit", "required: source"),
        ("audit absent.rdb", "absent.rdb"),
        ("audit {}", "not a Redis dump"),
        ("audit {} --config maxmemory", "--config looks like"),
        ("audit {} --keep 7", "--keep looks like"),
        ("audit {} --keep 0d", "keep must be from"),
        ("audit {} --rate 0", "at least 1"),
        ("audit {} --out report.pdf", ".html, .md or .json"),
        ("audit {} redis://:s3cret@host", "name one URL"),
        ("compare nothing", "invalid choice"),
        ("compare sets --mix equal", "--mix looks like"),
        ("compare sets --mix read=1", "no operation 'read'"),
        ("compare reminders --sizes 1k,1000B", "would not fit"),
        ("notebooks {}", "Not a directory"),
    ],
)
def test_errors_are_one_line(people, capsys, arguments, message):
    assert main([word.format(people) for word in arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_audit_prints_its_answer_and_writes_the_report(r, tmp_path, capsys):
    r.mset({f"page/{n}": n for n in range(50)})
    options = ["--pattern", "page/*", "--config", "set-max-intset-entries=9", "--rate", "50k"]
    options += ["--keep", "36h", "--names"]
    out = tmp_path / "report.html"
    assert main(["audit", f"unix://{r.process.socket_path}", *options, "--out", str(out)]) == 0
    assert "page/<any>" in capsys.readouterr().out and "page/&lt;any&gt;" in out.read_text()


def test_out_never_replaces_the_input(tmp_path, capsys):
    (path := tmp_path / "a.json").write_text('[{"id": 1, "a": 2}]')
    assert main(["advise", str(path), "--out", str(path)]) == 2
    assert path.read_text() == '[{"id": 1, "a": 2}]'


def test_notebooks_overwrites_nothing(tmp_path, capsys):
    assert main(["notebooks", str(tmp_path)]) == 0
    (edited := tmp_path / "notebooks/01-start-here.ipynb").write_text("mine")
    (tmp_path / "data/people.csv").unlink()
    assert main(["notebooks", str(tmp_path)]) == 0
    assert edited.read_text() == "mine" and (tmp_path / "data/people.csv").exists()
    assert "Copied 1 files" in capsys.readouterr().out


def test_every_command_works_from_a_wheel(tmp_path, people, r):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")

    def run(*arguments):
        program = (
            f"import sys, keylab.cli as c; assert c.__file__.startswith({str(site)!r}); "
            "sys.exit(c.main())"
        )
        environment = {**os.environ, "PYTHONPATH": str(site), "PYTHONIOENCODING": "ascii"}
        return subprocess.check_output(
            [sys.executable, "-c", program, *arguments], cwd=tmp_path, env=environment, text=True
        )

    assert "Pick Buckets" in run("advise", people.name, "--key", "id", "--size", "100k")
    assert "Pick Scheduler" in run("compare", "timers", "--sizes", "100", "--out", "saved.json")
    assert keylab.load(tmp_path / "saved.json").sizes == [100]
    r.set("leaderboard:global", 1)
    assert "leaderboard:global" in run("audit", f"unix://{r.process.socket_path}")
    run("notebooks", "book")
    for pattern in ("notebooks/*.ipynb", "notebooks/*.cfg", "data/[!.]*.*"):
        copied, original = ({p.name for p in at.glob(pattern)} for at in (tmp_path / "book", ROOT))
        assert copied == original
    assert {p.suffix for p in (tmp_path / "book/notebooks").iterdir()} == {".ipynb", ".cfg"}
