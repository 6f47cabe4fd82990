"""An audit's figures against the truth, its advice, and what it shows."""

import json
import random
import uuid
from dataclasses import replace

import pytest

import keylab
from keylab.lab.layouts.loading import stream
from keylab.lab.memory.readings import measure_memory
from keylab.servers.single import has_command
from tests.benchmarks.audit_keyspace import WORDS, write
from tests.benchmarks.audit_sweep import errors
from tests.support import dump_of


def shop():
    dice = random.Random(0)
    for n in range(5_000):
        yield f"views:{n}", "string", 20_000 + n, None
    for n in range(1_500):
        fields = {"zorblat": "hush", "bio": "hush" * (25 if n % 3 == 0 else 5)}
        yield f"user:zorblat{n}@example.com", "hash", fields, None
    for n in range(30):
        yield f"<b>fans</b>:{n}", "set", dice.sample(range(10**7), 20 + 3_000 // (n + 1)), None
    for n in range(600):
        text = json.dumps({"hush": " ".join(dice.choices(WORDS, k=80))})
        yield f"page:{n}", "string", text, 3_600 if n else None
        yield f"rq:job:{uuid.UUID(int=dice.getrandbits(128))}", "string", text, None
    yield "token:Zk3pQ9xTr7Lm", "string", dice.randbytes(50_000), None


def cost(keys, config=None):
    with keylab.server(config) as r:
        return measure_memory(r, lambda: write(r, keys), 1).total


@pytest.fixture
def r(new_server):
    return new_server


@pytest.fixture(scope="module")
def shop_server():
    with keylab.server() as r:
        measure_memory(r, lambda: write(r, shop()), 1)  # settled, as in `cost`
        yield r


@pytest.fixture(scope="module", params=["dump", "live"])
def found(request, shop_server):
    return keylab.audit(dump_of(shop_server) if request.param == "dump" else shop_server)


def test_the_families_add_up_to_used_memory(found):
    table = found.families.set_index("pattern")
    assert table["bytes"].sum() == pytest.approx(cost(shop()), rel=0.02)
    assert table["keys"].sum() == 7_731 and table["share"].sum() == pytest.approx(1)
    assert set(table.encodings["user:<email>"].split(", ")) == {"listpack", "hashtable"}
    assert table.ttl_share["page:<n>"] == 599 / 600
    assert table.largest_members["<b>fans</b>:<n>"] == 3_020
    assert found.family_of("views:99999") == found.family_of(b"views:1") == "views:<n>"


def test_the_settings_save_what_was_forecast(found):
    assert found.config == {"hash-max-listpack-value": "128", "set-max-intset-entries": "4096"}
    really = cost(shop()) - cost(shop(), found.config)
    assert found.config_saving == pytest.approx(really, rel=0.05)
    assert list(found.savings.kind[:2]) == ["setting", "setting"]
    assert "restart can empty" in found.summary


def test_the_largest_keys_are_named(found):
    assert list(found.largest_keys.columns) == ["key", "pattern", "db", "type", "bytes"]
    assert found.largest_keys.key[0] == "<b>fans</b>:0" and "<b>fans</b>:0" in found.summary
    assert found.largest_keys.bytes.is_monotonic_decreasing
    alone = cost([key for key in shop() if key[0] == "<b>fans</b>:0"])
    assert found.largest_keys.bytes[0] == pytest.approx(alone, rel=0.1)


def test_folding_saves_what_was_forecast(r):
    keys = [(f"views:{n}", "string", 20_000 + n, None) for n in range(30_000)]
    hashes = [
        (f"views:b{b}", "hash", {n: 20_000 + n for n in range(b, 30_000, 300)}, None)
        for b in range(300)
    ]
    others = [key for key in shop() if not key[0].startswith("views:")]
    write(r, keys + others)
    for source in (r, dump_of(r)):
        [saved] = keylab.audit(source).savings.query("pattern == 'views:<n>'").bytes_saved
        assert saved == pytest.approx(cost(keys + others) - cost(hashes + others), rel=0.05)


def test_changes_that_overlap_are_not_added_up(r):
    keys = [(f"ids:{n}", "set", range(n, 6_000, 2), None) for n in range(30)]
    write(r, keys)
    found = keylab.audit(r)
    assert list(found.savings.kind) == ["setting", "rewrite"]
    assert found.config_saving < found.total_saving == found.savings.bytes_saved[1]
    [today], [after] = found.plot().axes[0].containers
    assert today.get_width() - after.get_width() == pytest.approx(found.total_saving, abs=1)


def test_a_frameworks_keys_are_named_and_left_alone(found):
    assert "rq:job:<uuid>" not in set(found.savings.pattern)
    assert found.families.set_index("pattern").owner["rq:job:<uuid>"] == "RQ"
    assert "has no TTL" in found.questions.set_index("pattern").evidence["page:<n>"]


def test_an_empty_or_lean_redis_gets_facts_and_no_verdict(r, tmp_path):
    empty = keylab.audit(r)
    empty.report(tmp_path / "report.html")
    assert "It holds no keys." in empty.summary and empty.families.empty and empty.questions.empty
    r.mset({f"blob:{n}": random.Random(n).randbytes(1_000) for n in range(200)})
    lean = keylab.audit(r)
    assert "blob:<n> holds" in lean.summary and "unexplained" not in lean.summary
    assert (lean.config, lean.total_saving, lean.cleanup_saving, len(lean.savings)) == ({}, 0, 0, 0)
    more = replace(lean, setup=lean.setup._replace(used_memory=10**8))
    assert more.summary.index("is unexplained") < more.summary.index("blob:<n> holds")


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({}, "no maxmemory"),
        ({"maxmemory": "1gb"}, "refuses writes: under noeviction"),
        ({"maxmemory": "1gb", "maxmemory-policy": "volatile-ttl"}, "once it has evicted the ≈10"),
        ({"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}, "evicts any key"),
    ],
)
def test_health_says_what_happens_at_the_limit(config, says):
    with keylab.server(config) as r:
        write(r, [(f"k:{n}", "string", bytes(9_900), 99 if n % 2 else None) for n in range(20)])
        for found in (keylab.audit(r), keylab.audit(dump_of(r), config={"maxmemory": 0} | config)):
            if "noeviction" not in says or found.setup.source == "server":
                assert says in " ".join(found.summary.split())


def test_a_dumps_settings_are_given_and_a_bad_one_is_refused(r):
    r.hset("user:1", "bio", "x" * 10)
    found = keylab.audit(
        dump_of(r), config={"hash-max-ziplist-value": "1kb", "requirepass": "hush"}
    )
    assert found.setup.settings["hash-max-listpack-value"] == "1024" and "hush" not in repr(found)
    with pytest.raises(ValueError, match="refuses"):
        keylab.audit(r, config={"hash-max-listpack-value": "lots"})


@pytest.mark.parametrize("seed", range(3))
def test_generated_keyspaces_are_priced_within_a_tenth(seed):
    assert [row for row in errors(seed, 6_000) if abs(row[2] - 1) > 0.1] == []


def entries_grew(r, dice):
    sizes = [20] * 8_000 + [600] * 8_000
    stream(r, (("XADD", "log", "*", "line", dice.randbytes(size).hex()) for size in sizes))


def rare_large_fields(r, dice):
    sizes = (1_000_000 if n % 10_000 == 7 else 60 for n in range(50_000))
    stream(r, (("HSET", "results", n, dice.randbytes(size)) for n, size in enumerate(sizes)))


def compressed_list(r, dice):
    r.config_set("list-compress-depth", 1)
    stream(r, (("RPUSH", "log", f'{{"event": "page_view", "n": {n}}}' * 9) for n in range(60_000)))


@pytest.mark.parametrize("fill", [entries_grew, rare_large_fields, compressed_list])
def test_an_uneven_key_is_priced_along_its_whole_length(r, fill):
    used = measure_memory(r, lambda: fill(r, random.Random(0)), 1).total
    r.execute_command("ACL SETUSER reader on nopass ~* +@read +@connection +info")
    for source in (r.connect(username="reader", password="any"), dump_of(r)):
        assert keylab.audit(source).families.bytes.sum() == pytest.approx(used, rel=0.1)


def test_large_keys_are_read_further_when_the_total_is_not_explained(r, monkeypatch):
    monkeypatch.setattr("keylab.auditing.sources.live.values.MOST_READ_MEMBERS", 8_000)
    r.rpush("log", *("x" * (5_000_000 if n == 10_007 else 50) for n in range(40_000)))
    used = r.memory_usage("log", samples=0)
    assert keylab.audit(r).families.bytes.sum() == pytest.approx(used, rel=0.1)


def test_a_source_of_another_release_stands_at_its_own_figures(r, monkeypatch):
    monkeypatch.setattr("keylab.auditing.memory.rebuilding.describe", lambda server: "Redis 99.0.0")
    used = measure_memory(r, lambda: write(r, shop()), 1).total
    for source in (r, dump_of(r)):
        found = keylab.audit(source)
        assert set(found.families.basis) == {"reported"}
        assert found.families.bytes.sum() == pytest.approx(used, rel=0.2)
        assert any(f"name the program of {found.setup.source_version}" in n for n in found.notes)


def test_keys_that_have_shrunk_are_priced_as_they_are(r):
    def shrunk():
        write(r, [(f"cart:{n}", "hash", {"a": 1, "b": "x" * 99}, None) for n in range(500)])
        for n in range(500):
            r.hdel(f"cart:{n}", "b")

    used = measure_memory(r, shrunk, 1).total
    found = keylab.audit(r)
    fresh = cost([(f"cart:{n}", "hash", {"a": 1}, None) for n in range(500)])
    assert found.families.bytes.sum() == pytest.approx(used, rel=0.05)
    assert found.savings.change[0] == "reload"
    assert found.total_saving == pytest.approx(used - fresh, rel=0.05)


def test_tables_and_strings_with_room_to_spare_are_priced_as_they_are(r):
    def fill():
        write(r, [(f"seen:{n}", "set", [f"m{i}" for i in range(4_000)], None) for n in range(5)])
        for n in range(5):
            r.srem(f"seen:{n}", *(f"m{i}" for i in range(3_000)))
            r.setbit(f"active:{n}", 7, 1)
            r.setbit(f"active:{n}", 800_000, 1)

    used = measure_memory(r, fill, 1).total
    assert keylab.audit(r).families.bytes.sum() == pytest.approx(used, rel=0.02)


def test_a_limit_stops_at_its_ceiling_and_is_not_raised_for_places(r):
    for n, size in enumerate([200] * 20 + [1_000] * 20):
        r.zadd(f"top:{n}", {f"m{i}": i for i in range(size)})
    assert keylab.audit(r).config == {"zset-max-listpack-entries": "256"}
    r.geoadd("shops", (13.4, 52.5, "one"))
    assert keylab.audit(r).config == {}


def test_a_long_list_is_not_offered_the_compression_that_slows_every_walk_of_it(r):
    r.rpush("log", *(f"GET /products/{n} 200 from the cache" for n in range(20_000)))
    found = keylab.audit(r)
    assert found.config == {} and "list-compress-depth" not in repr(found)


def test_strings_that_the_server_reads_get_no_rewrite(r):
    dice = random.Random(0)
    for n in range(1_500):
        with r.pipeline(transaction=False) as pipe:
            pipe.setbit(f"active:{n}", 364, 1).setbit(f"long:{n}", 9_000, 1)
            pipe.pfadd(f"visitors:{n}", *dice.sample(range(10**6), 5))
            pipe.set(f"lock:{n}", n).set(f"taken:{n}", 1).execute()
    for source in (r, dump_of(r)):
        assert "rewrite" not in set(keylab.audit(source).savings.kind)


def test_no_recipe_drops_a_ttl_or_rewrites_a_librarys_keys(r):
    text = json.dumps({"cookie": {"path": "/"}, "seen": WORDS * 9})
    for n in range(500):
        r.set(f"sess:{n}", text, ex=3_600)
        r.set(f"page:{n}", text[9:], ex=3_600)
    savings = keylab.audit(r).savings
    assert set(savings.pattern) == {"page:<n>"} and savings.after.str.contains("EX seconds").all()


@pytest.mark.parametrize("policy", ["volatile-lru", "allkeys-lru"])
def test_keys_with_ttls_are_folded_only_where_eviction_goes_on(policy):
    with keylab.server({"maxmemory": "1gb", "maxmemory-policy": policy}) as r:
        write(r, [(f"rate_of_the_day:{n}", "string", 20_000 + n, 3_600) for n in range(5_000)])
        recipes = list(keylab.audit(r).savings.after)
        folds = has_command(r, "hexpire")
    assert ["HEXPIRE" in each for each in recipes] == [True] * (folds and policy == "allkeys-lru")


def test_a_dense_set_becomes_a_bitmap(r):
    write(r, [("active", "set", range(0, 400_000, 4), 3_600)])
    found = keylab.audit(r)
    assert found.families.bytes_after[0] == pytest.approx(400_000 / 8, rel=0.3)
    [recipe] = found.savings.query("kind == 'rewrite'").after
    assert "SETBIT" in recipe and "EXPIRE" in recipe


def test_a_noisy_reading_prices_no_family_at_nothing(r, monkeypatch):
    def too_low(*arguments):
        memory = measure_memory(*arguments)
        memory.node_bytes = [0]
        return memory

    monkeypatch.setattr("keylab.auditing.memory.rebuilding.measure_memory", too_low)
    r.sadd("queues", "default")
    r.hset("user:1", "name", "x")
    for source in (r, dump_of(r)):
        assert (keylab.audit(source).families.bytes_after > 0).all()
