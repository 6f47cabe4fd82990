"""A layout that cannot fit costs no other layout its figures."""

import pytest

import keylab
from keylab.servers import copies
from tests.notebooks import numbered, run_again, turn

MB = 2**20


def small(r, n):
    r.set("count", n)


def outcome(layout, size, free, monkeypatch, **options):
    monkeypatch.setattr(copies, "free_memory", lambda: free)
    result = keylab.bench([small, layout], [size], **options)
    assert result.runs[0].status == "ok"
    return result.runs[1].status, result.runs[1].reason


def test_a_string_is_not_expected_to_outgrow_the_servers_limit(monkeypatch):
    def bitmap(r, n):
        r.setbit("seen", n * 1_000, 1)

    config = {"proto-max-bulk-len": 2 * MB}
    status, reason = outcome(bitmap, "10M", 10 * MB, monkeypatch, config=config)
    assert status == "fails" and "out of range" in reason


def test_strings_that_grow_in_number_are_extrapolated(monkeypatch):
    def bitmaps(r, n):
        for part in range(n // 200 + 1):
            r.setbit(f"seen:{part}", 100_000, 1)

    config = {"proto-max-bulk-len": MB}
    status, reason = outcome(bitmaps, "10M", 100 * MB, monkeypatch, config=config)
    assert status == "left out" and "would not fit" in reason


def test_nothing_is_extrapolated_past_a_load_that_failed(monkeypatch):
    def limited(r, n):
        if n > 2_000:
            raise ValueError("too many")
        r.rpush("list", *["x" * 100] * n)

    monkeypatch.setattr(copies, "free_memory", lambda: 250 * MB)  # room for one, at 100 MB
    result = keylab.bench({"small": small, "a": limited, "b": limited}, ["1M"])
    assert [run.status for run in result.runs] == ["ok", "fails", "fails"]
    with pytest.raises(ValueError, match="too many"):
        result.value("a", metric="bytes")


def test_notebook_15_explains_ids_past_a_bitmap_a_tie_and_a_small_target(tmp_path):
    notebook = numbered(15)
    knobs = {"SIZES": [100], "DENSE": '"100M"', "SPARSE": '"100M"', "RAISED_LIMIT": 512}
    turn(notebook, {**knobs, "TARGET": 500})
    text = run_again(notebook, tmp_path)
    assert "is past a bitmap's last bit" in text and "dense ids, who came: SET" in text
    assert "SET (default) and SET (raised) tie at 500 visitors" in text
