import math

import pytest

import keylab
from keylab.forecasts import sample_size
from keylab.jobs import reminders, sets, timers
from tests.made_up import result, run


@pytest.mark.parametrize("layout", [reminders.PlainKeys, reminders.SortedSet, reminders.Buckets])
def test_memory_is_within_2_percent_from_a_round_sample(layout):
    options = {"operations": ["convert"], "safety": False, "rounds": 1}
    sampled, real = (
        keylab.compare(reminders, [layout], [size], **options) for size in (6_000, 270_000)
    )
    forecast = sampled.forecast(270_000).table.iloc[-1]
    assert forecast.basis == "forecast"
    assert forecast.bytes == pytest.approx(real.table.bytes[0], rel=0.02)


def test_hash_tables_grow_in_powers_of_two_and_the_verdict_warns():
    rivals = result(*(run("A", size, memory={"tables": [size]}) for size in (1_024, 2_048)))
    full, doubled = (rivals.rows(size)[0] for size in (2**20, 2**20 + 1))
    assert full["bytes_per_item"] == 100 and doubled["bytes_per_item"] == pytest.approx(108)
    assert "about to double, at a size of ≈1.05M" in repr(rivals.verdict(size="1M"))
    assert "double" not in repr(rivals.verdict(size="1.1M"))


def test_times_come_with_their_growth_and_an_interval():
    rivals = result(
        run("Scan", read=100),
        run("Flat", read=100),
        run("Scan", 10_000, read=1_000),
        run("Flat", 10_000, read=102),
    )
    scan, flat = rivals.rows("1M", "read")
    assert (scan["growth"], scan["latency_us"]) == (pytest.approx(1), pytest.approx(100_000))
    assert scan["latency_us_low"] < 96_000 < 104_000 < scan["latency_us_high"]
    assert (flat["growth"], flat["latency_us"]) == (0, 102)
    assert rivals.value("Scan", size=3_000) == pytest.approx(300)
    assert "(forecast)" in rivals.verdict(size="1M").headline


def test_a_busy_moment_is_not_growth_and_a_fixed_cost_does_not_hide_it():
    rivals = result(
        run("Noisy"),
        run("Hidden", stall=1),
        run("Noisy", 10_000, read=220),
        run("Hidden", 10_000, read=109),
    )
    noisy, hidden = rivals.rows("100M", "read")
    assert noisy["growth"] == 0 and noisy["latency_us_high"] < 230
    assert hidden["latency_us"] == pytest.approx(100_099)


def test_one_size_forecasts_memory_and_no_time():
    single = result(run("A"))
    assert math.isnan(single.value("A", size="1M"))
    assert single.verdict(size="1M", goal="memory").winners == ["A"]
    with pytest.raises(ValueError, match="two or more sizes"):
        single.verdict(size="1M")


@pytest.mark.parametrize("small", [run("A", 100), run("A", 3_000, shards=32)])
def test_a_sample_in_compact_encodings_is_refused(small):
    with pytest.raises(ValueError, match="cannot forecast"):
        result(small).forecast("1M")


def test_a_forecast_respects_a_layouts_limit_and_a_ceiling_over_its_whole_interval():
    rivals = result(
        run("Capped", max_size=5_000),
        run("Vague", stall=900),
        run("Capped", 2_000, max_size=5_000),
        run("Vague", 2_000, stall=880),
    )
    verdict = rivals.verdict(size="1M", max_stall_ms=0.89)
    assert "at most 5,000" in verdict.losers["Capped"]
    assert "≈880 µs to ≈900 µs" in verdict.losers["Vague"]


def test_sample_sizes_are_halvings():
    assert [sample_size(size, 30_000) for size in (500, 3_000_000, 100_000_000)] == [
        500,
        23_438,
        24_414,
    ]


def test_shards_needed():
    rivals = result(
        run("Keys", 32_000),
        run("OneKey", 32_000, memory={"largest_key_bytes": 3_200_000}),
        run("Sharded", 32_000, shards=32),
        run("FewShards", 32_000, shards=2),
    )
    needed = rivals.shards_needed("320M", node_memory="4.5GB", fill=1).set_index("rival")
    assert (needed.nodes["Keys"], needed.nodes["Sharded"]) == (8, 8)
    assert "cannot be split" in needed.note["OneKey"] and "too few" in needed.note["FewShards"]
    assert list(rivals.shards_needed("320M", "1.9GB", fill=1).nodes.dropna()) == [17, 32]


def test_a_table_follows_the_curve_that_was_measured_on_its_server():
    valkey = [(8_193, 131_072), (14_336, 131_072), (14_337, 262_144), (16_383, 262_144)]
    tables = {"table_kinds": ["set"], "growth_curves": {"set": valkey}}
    rivals = result(*(run("A", n, memory={"tables": [n], **tables}) for n in (1_792, 3_584)))
    full, doubled = (rivals.rows(size)[0] for size in (7 * 2**17, 7 * 2**17 + 1))
    assert full["bytes_per_item"] == pytest.approx(100)
    assert doubled["bytes_per_item"] == pytest.approx(100 + 64 / 7, rel=1e-4)
    assert rivals.rows("900k")[0]["doubles_at"] == 7 * 2**17


@pytest.mark.parametrize("layout", [sets.SinterCard, timers.ShadowKeys])
def test_sets_and_ttls_are_forecast_from_full_tables_to_empty_ones(layout):
    job = sets.Equality(["equal"]) if layout is sets.SinterCard else timers.Likes()
    sampled, real = (
        keylab.compare(job, [layout], [size], safety=False, rounds=1) for size in (7_000, 33_000)
    )
    name = layout.__name__
    assert sampled.value(name, metric="bytes", size=33_000) == pytest.approx(
        real.value(name, metric="bytes"), rel=0.02
    )


@pytest.mark.parametrize("tables", [{"tables": [100_000, 2]}, {"tables": [130]}])
def test_a_size_between_two_measured_ones_has_figures(tables):
    rivals = result(run("A", 10), run("A", 100_000, memory=tables))
    assert rivals.value("A", metric="bytes_per_item", size=15) == pytest.approx(100, rel=0.05)


def test_a_slots_own_cost_is_not_scaled_and_a_sample_must_fill_the_slots():
    def on_a_cluster(size):
        memory = {
            "node_bytes": [100 * size + 16_384 * 2_000],
            "tables": [size],
            "table_kinds": ["keys"],
            "growth_curves": {"keys": [(8_193, 81_930), (16_384, 163_840)]},
            "slot_bytes": {"keys": 2_000},
            "clustered": True,
        }
        return result(run("A", size, memory=memory))

    assert on_a_cluster(100_000).value("A", metric="bytes", size="10M") == pytest.approx(
        10**9 + 16_384 * 2_000, rel=0.005
    )
    with pytest.raises(ValueError, match="measure a size from 98,304"):
        on_a_cluster(10_000).forecast("10M")
