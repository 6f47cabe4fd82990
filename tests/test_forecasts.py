import math
from dataclasses import replace
from itertools import product

import pytest

import keylab
from keylab.forecasts import sample_size
from keylab.jobs import reminders, sets, timers
from tests.made_up import result, run
from tests.support import ROOT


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
    full, doubled = (rivals.forecast(size).table.iloc[-1] for size in (2**20, 2**20 + 1))
    assert full["bytes_per_item"] == 100 and doubled["bytes_per_item"] == pytest.approx(108)
    assert "about to double, at a size of ≈1.05M" in repr(rivals.verdict(size="1M"))
    assert "double" not in repr(rivals.verdict(size="1.1M"))


def test_times_are_declined_and_the_verdict_says_what_to_measure():
    sizes = {1_000: 100, 10_000: 1_000}
    rivals = result(
        *(run("Scan", size, read=read, bytes_each=10) for size, read in sizes.items()),
        *(run("Flat", size) for size in sizes),
    )
    scan = rivals.forecast("1M").table.iloc[-4]
    assert math.isnan(scan.latency_us) and scan.growth == pytest.approx(1)
    for ask in (lambda: rivals.value("Scan", size="1M"), lambda: rivals.best(size=3_000)):
        with pytest.raises(ValueError, match=r"not forecast.*measure a size of"):
            ask()
    verdict = rivals.verdict(size="1M")
    assert verdict.winners == ["Flat", "Scan"] and "Measure at that size" in verdict.headline
    assert "Pick Flat at 10k things" in verdict.notes[-1]
    assert rivals.verdict(size="1M", max_memory="50MB").winners == ["Scan"]
    assert rivals.verdict(size="1M", goal="memory").winners == ["Scan"]
    unchecked = rivals.verdict(size="1M", max_stall_ms=1_000)
    assert unchecked.winners == [] and "ceiling cannot be checked" in unchecked.headline


def test_a_job_whose_calls_touch_one_item_keeps_its_measured_times():
    rivals = result(run("Slow", read=900, stall=5_000), run("Quick"))
    rivals.setup["constant_time"] = True
    verdict = rivals.verdict(size="1M", max_stall_ms=1)
    assert verdict.winners == ["Quick"] and "Times are those at 1k" in verdict.notes[-1]


RECORDED = [
    path for path in sorted(ROOT.glob("data/*.json")) if "keylab-result" in path.read_text()[:40]
]


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
def test_the_recorded_runs_forecast_from_their_two_smallest_sizes(path):
    full = keylab.load(path)
    small = replace(full, runs=[run for run in full.runs if run.size in full.sizes[:2]])
    if full.sizes[1] < full.setup["smallest_sample"]:
        with pytest.raises(ValueError, match="cannot forecast"):
            small.forecast(full.sizes[2])
        return
    inside = []
    for size in full.sizes[2:]:
        for guess, real in zip(small.rows(size), full.rows(size), strict=True):
            for metric in guess.figures.keys() & real.figures.keys() - {"fullest_node_share"}:
                _, low, high = guess.figures[metric]
                inside.append(low * 0.98 <= real.figures[metric].value <= high * 1.02)
        mixes = [None, *({operation: 1} for operation in full.operations)]
        ceilings = [{}, {"max_stall_ms": 1}, {"max_stall_ms": 150}, {"max_memory": 70 * size}]
        for mix, ceiling, goal in product(mixes, ceilings, ["time", "memory"]):
            guess, real = (
                each.verdict(mix, size=size, goal=goal, **ceiling) for each in (small, full)
            )
            assert not any("ceiling" in real.losers.get(name, "") for name in guess.winners)
            if len(guess.winners) == 1:
                assert guess.winners[0] in real.winners
    assert sum(inside) >= 0.9 * len(inside)


def test_the_back_test_has_data():
    assert sum(len(keylab.load(path).sizes) > 2 for path in RECORDED) >= 5


def in_a_sketch(r, n):
    r.pfadd("seen", *range(n))


def in_a_capped_list(r, n):
    r.rpush("last", *range(10**6, 10**6 + n))
    r.ltrim("last", -1000, -1)


def in_a_bitmap(r, n):
    r.setbit("seen", 40 * n, 1)


def by_square_root(r, n):
    r.sadd("seen", *(f"m{number}" for number in range(20 * math.isqrt(n))))


def in_fixed_buckets(r, n):
    for bucket in range(200):
        r.hset(f"b{bucket}", mapping=dict.fromkeys(range(bucket, n, 200), "some value"))


def test_memory_that_is_not_in_proportion_is_followed_or_refused():
    followed = [in_a_sketch, in_a_capped_list, in_a_bitmap]
    sampled = keylab.bench([*followed, by_square_root, in_fixed_buckets], ["20k"])
    rows = sampled.forecast("100M").table.query("basis == 'forecast'").set_index("layout")
    for layout in followed[:2]:
        name = layout.__name__
        assert rows.bytes[name] == sampled.value(name, metric="bytes") < 20_000
    real = keylab.bench([in_a_bitmap], ["2M"]).table.bytes[0]
    bitmap = sampled.rows("2M")[2].figures["bytes"]
    assert bitmap.low <= real <= bitmap.high < 1.4 * bitmap.low
    assert rows.bytes[["by_square_root", "in_fixed_buckets"]].isna().all()
    assert "not in proportion" in rows.reason["by_square_root"]
    assert "encoding's limit" in rows.reason["in_fixed_buckets"]
    assert sampled.verdict(size="100M", max_memory="1MB").winners == []
    assert len(sampled.verdict(size="100M").winners) >= 3
    with pytest.raises(ValueError, match="not in proportion"):
        sampled.value("by_square_root", metric="bytes", size="100M")


@pytest.mark.parametrize("small", [run("A", 100), run("A", 3_000, shards=32)])
def test_a_sample_in_compact_encodings_is_refused(small):
    with pytest.raises(ValueError, match="cannot forecast"):
        result(small).forecast("1M")


def test_a_size_below_the_measured_one_is_asked_for_by_itself():
    with pytest.raises(ValueError, match="measure a size of 1,000 first"):
        result(run("A", 50_000)).forecast(1_000)


def test_a_forecast_respects_a_layouts_limit_and_a_ceiling_over_its_whole_interval():
    rivals = result(run("Capped", max_size=5_000), run("Vague", memory={"error": 0.2}))
    verdict = rivals.verdict(size="1M", max_memory="110MB")
    assert "at most 5,000" in verdict.losers["Capped"]
    assert "≈100 MB (≈80 MB to ≈120 MB), perhaps over" in verdict.losers["Vague"]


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
    full, doubled = (rivals.forecast(size).table.iloc[-1] for size in (7 * 2**17, 7 * 2**17 + 1))
    assert full["bytes_per_item"] == pytest.approx(100)
    assert doubled["bytes_per_item"] == pytest.approx(100 + 64 / 7, rel=1e-4)
    assert rivals.rows("900k")[0].doubles_at == 7 * 2**17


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
            "node_bytes": [100 * size + round(16_384 * (1 - math.exp(-size / 16_384))) * 2_000],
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


def beside_a_large_fixed_part(r, n):
    r.set("filter", bytes(2_000_000))
    r.rpush("log", *range(n))


def in_sparse_sketches(r, n):
    for day in range(30):
        r.pfadd(f"day{day}", *range(day, n, 30))


def in_fixed_buckets_and_a_set(r, n):
    in_fixed_buckets(r, n)
    r.sadd("names", *(f"m{number}" for number in range(n // 4)))


def in_ever_more_buckets(r, n):
    for bucket in range(n // 100):
        r.hset(f"b{bucket}", mapping=dict.fromkeys(range(100), "some value"))


def in_a_list_and_a_small_hash(r, n):
    r.rpush("log", *["some value"] * n)
    r.hset("about", "length", n)


def test_a_forecast_goes_by_the_part_that_grows():
    refused = [beside_a_large_fixed_part, in_sparse_sketches, in_fixed_buckets_and_a_set]
    followed = [in_ever_more_buckets, in_a_list_and_a_small_hash]
    sampled, real = keylab.bench([*followed, *refused], ["10k"]), keylab.bench(followed, ["80k"])
    forecast = sampled.forecast("80k").table.query("basis == 'forecast'").bytes
    assert list(forecast[:2]) == pytest.approx(list(real.table.bytes), rel=0.05)
    assert forecast[2:].isna().all()


def test_one_list_or_bitmap_is_not_split_over_nodes():
    sampled = keylab.bench([in_a_list_and_a_small_hash, in_a_bitmap], ["10k"])
    assert all("cannot be split" in note for note in sampled.shards_needed("50M", "100MB").note)


def test_a_samples_memory_never_stands_in_for_a_refused_forecast():
    rivals = result(run("Odd", bytes_each=10), run("Odd", 10_000))
    rivals.setup["constant_time"] = True
    verdict = rivals.verdict(size="100M", max_memory="2MB")
    assert verdict.winners == [] and "ceiling cannot be checked" in verdict.headline


def test_a_pick_at_a_forecast_size_still_owns_up_to_its_inexact_answers():
    rivals = result(run("Sketch", answer_errors={"read": 0.01})).forecast("1M")
    assert "The answers of Sketch were up to ≈1% off." in rivals.verdict().notes
    assert rivals.table.query("basis == 'forecast'").answer_error.isna().all()


@pytest.mark.parametrize(("growth", "flat"), [(-2_000, True), (100, True), (2_000, False)])
def test_memory_is_flat_only_if_it_does_not_grow(growth, flat):
    totals = {1_000: 10**6, 4_000: 10**6 + growth}
    rivals = result(*(run("A", n, memory={"node_bytes": [total]}) for n, total in totals.items()))
    assert ("bytes" in rivals.rows("1M")[0].figures) == flat


def beside_records(r, n):
    in_a_bitmap(r, n)
    r.mset({f"user:{user}": "x" * 50 for user in range(n)})


def with_a_few_long_records(r, n):
    r.mset({f"user:{user}": "x" * (user if user % 500 == 0 else 50) * 5 for user in range(n)})


def test_a_string_that_the_server_would_refuse_is_not_forecast_or_picked():
    sampled = keylab.bench([in_a_bitmap, beside_records, with_a_few_long_records], ["4k"])
    assert sampled.verdict(size="100M").winners[0] == "in_a_bitmap"  # 500 MB
    verdict = sampled.verdict(size="200M")
    assert verdict.winners == ["with_a_few_long_records"]
    for name in ("in_a_bitmap", "beside_records"):
        assert "a string of ≈1 GB, and the server refuses one over 512 MB" in verdict.losers[name]
    raised = keylab.bench([in_a_bitmap], ["4k"], config={"proto-max-bulk-len": "2gb"})
    assert raised.verdict(size="200M").winners == ["in_a_bitmap"]
