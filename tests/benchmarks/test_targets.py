from tests.benchmarks.targets import Row, at_least, at_most, table_lines, within


def test_like_rows_become_their_worst_and_no_miss_is_lost():
    rows = [
        *(within("bytes", "a load", ours, 100, 2, f"at {ours}") for ours in (101, 103, 96, 100)),
        *(at_least("speed", "a scan", ratio, 3, f"at {ratio}") for ratio in (9, 3, 5)),
        at_most("time", "the clock", 61, 60, " s"),
        Row("speed", "a rival", "1.6×"),
    ]
    assert list(table_lines(rows)) == [
        "| bytes, worst of 4 (at 96) | a load | -4.00% | ±2% **missed** |",
        "| bytes (at 103) | a load | +3.00% | ±2% **missed** |",
        "| speed, worst of 3 (at 3) | a scan | 3× | ≥3× |",
        "| time | the clock | 61 s | ≤60 s **missed** |",
        "| speed | a rival | 1.6× |  |",
    ]
