"""One feature is often many families, and the audit adds them up before it concludes."""

import re
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import keylab
from keylab.auditing.memory.siblings import added_up, together, total
from keylab.auditing.records import FamilyRow
from keylab.lab.layouts.loading import stream
from tests.keyspaces import LRU, Dice, accounts, ago, first_paragraph, freed_by, leave_idle
from tests.support import dump_of

LOCALES = ["de", "el", "en", "es", "et", "fi", "fr", "it", "ja", "ko", "nb", "nl", "pl", "pt", "sv"]


@pytest.fixture
def r():
    with keylab.server(LRU) as server:
        yield server


def for_each_locale(pattern, size):
    return {pattern.format(code): size for code in LOCALES}


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (
            {"user:<n>": 10, **for_each_locale("cache:item:<n>:{}", 4)},
            {"cache:item:<n>:*": 60, "user:<n>": 10},
        ),
        (for_each_locale("cache.{}.item.<n>", 4), {"cache.*.item.<n>": 60}),
        (
            {"user:<n>": 20, **{f"v{n}:page:<n>": 10 for n in range(8)}},
            {"*:page:<n>": 80, "user:<n>": 20},
        ),
        (
            {**for_each_locale("t:{}:page:<n>", 5), **for_each_locale("t:{}:user:<n> hash", 1)},
            {"t:*:page:<n>": 75, "t:*:user:<n>": 15},
        ),
        ({"<word1>:page:<n>": 50, "<word2>:page:<n>": 50}, {"*:page:<n>": 100}),
        ({"user:<n>:log": 50, "order:<n>:log": 50}, {"user:<n>:log": 50, "order:<n>:log": 50}),
        ({"cache:en:<n>": 50, "cache:es:<n>": 30}, {"cache:*:<n>": 80}),
        (
            {"app:user:<n>": 45, "app:sess:<hex>": 10, **for_each_locale("app:page:<n>:{}", 3)},
            {"app:user:<n>": 45, "app:sess:<hex>": 10, "app:page:<n>:*": 45},
        ),
        (
            {"call:<uuid> hash": 32, "call:<uuid>:headers": 24, "call:<uuid>:args list": 20},
            {"call:<uuid>*": 76},
        ),
        (
            {"app:user:<n> hash": 50, "app:feed:<n> list": 50},
            {"app:user:<n>": 50, "app:feed:<n>": 50},
        ),
        (
            {"cache:<n>:us": 85, **for_each_locale("cache:<n>:{}", 1)},
            {"cache:<n>:us": 85, "cache:<n>:de with 14 siblings": 15},
        ),
        (
            {"user:<n>": 96, "tmp:a:<n>": 2, "tmp:b:<n>": 2},
            {"user:<n>": 96, "tmp:a:<n>": 2, "tmp:b:<n>": 2},
        ),
        (
            {"user:<n>": 94, "tmp:a:<n>": 2, "tmp:b": 2, "tmp:<hex>:c list": 2},
            {"user:<n>": 94, "tmp:*": 6},
        ),
        ({"user:<n>": 50, "order:<n>": 50}, {"user:<n>": 50, "order:<n>": 50}),
        ({"a:<word1>:<n>": 50, "a:<word2>:<n>": 50}, {"a:*:<n>": 100}),
        (
            {"shop:idem:<hex>": 35, **for_each_locale("shop:{}:<n>", 4)},
            {"shop:idem:<hex>": 35, "shop:*:<n>": 60},
        ),
        (
            {
                "app:user:<n>": 40, "app:page:<n>:de ttl": 15, "app:page:<n>:fr ttl": 15,
                "app:tag:red:<n> ttl": 10, "app:tag:blue:<n> ttl": 10, "app:tag:sale:<n>": 10,
            },
            {
                "app:user:<n>": 40, "app:page:<n>:*": 30, "app:tag:red:<n> with 1 sibling": 20,
                "app:tag:sale:<n>": 10,
            },
        ),
    ],
    ids=[
        "locales", "a locale before the id", "a version first", "tenants", "hidden tenants",
        "only a last word shared", "two locales", "under one namespace",
        "a record and its parts", "other types", "one holds most", "too small together",
        "small and unlike", "no shared word", "stand-ins", "a leak beside them",
        "the module's example",
    ],
)  # fmt: skip
def test_which_families_are_added_up(sizes, expected):
    rows = [
        FamilyRow(pattern, 0, kind if kind != "ttl" else "", 1, size, ttl_share=kind == "ttl")
        for name, size in sizes.items()
        for pattern, _, kind in [name.partition(" ")]
    ]
    assert {added_up(group, rows).pattern: total(group) for group in together(rows)} == expected


WORDS = st.lists(st.sampled_from(["a", "ab", "b", "<n>", "{c}", ""]), min_size=1, max_size=4)
IDS = st.tuples(WORDS.map(":".join), st.sampled_from([0, 1]), st.sampled_from(["set", "hash"]))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.dictionaries(IDS, st.tuples(st.integers(1, 99), st.sampled_from([0, 1])), max_size=12))
def test_each_family_is_counted_once_and_a_name_fits_just_its_own_group(families):
    rows = [FamilyRow(*each, 1, size, ttl_share=ttl) for each, (size, ttl) in families.items()]
    groups = together(rows)
    assert sorted(row for group in groups for row in group) == sorted(rows)
    for group in (each for each in groups if len(each) > 1):
        name = added_up(group, rows).pattern
        assert len({row.ttl_share for row in group}) == 1
        if " with " not in name:
            assert {row for row in rows if fnmatchcase(row.pattern, name)} == set(group)


def cache_in_every_locale(r, ids=range(40)):
    dice = Dice()
    stream(r, (("SET", f"cache:item:{n}:{c}", dice.randbytes(900)) for c in LOCALES for n in ids))


def test_the_headline_the_table_the_chart_and_one_question_have_them_together(r):
    accounts(r, 1_500)
    cache_in_every_locale(r)
    name = "cache:item:<n>:* (15 families)"
    for found in (keylab.audit(r), keylab.audit(dump_of(r))):
        cache = found.families[found.families.pattern.str.startswith("cache:")]
        assert len(cache) == 15 and found.families.pattern[0] == "account:<n>"
        assert f"{name} holds" in first_paragraph(found)
        assert f"≈{cache.share.sum():.0%} of the keys' memory, and none" in first_paragraph(found)
        assert found.summary.split("\n\n")[1].splitlines()[1].startswith(name)
        assert list(found.questions.pattern) == ["cache:item:<n>:*", "account:<n>"]
        assert sorted(found.questions.families[0]) == sorted(cache.pattern)
        assert found.questions.bytes[0] == cache.bytes.sum()
        chart = found.plot()
        assert chart.finding.startswith(name)
        assert chart.axes[0].containers[0][0].get_width() == cache.bytes.sum()


def test_siblings_that_are_asked_something_else_get_a_question_of_their_own(r):
    dice = Dice()
    names = {code: [f"page:{code}:{n}" for n in range(200)] for code in ("de", "fr", "it")}
    stream(r, (("SET", name, dice.randbytes(900)) for each in names.values() for name in each))
    leave_idle(r, idle := names["de"] + names["fr"])
    audits = keylab.audit(dump_of(r)), keylab.audit(r)
    freed = freed_by(r, lambda: r.delete(*idle))
    for found in audits:
        assert "page:*:<n> (3 families) holds" in first_paragraph(found)
        assert re.search(r"Question on page:(de|fr):<n> with 1 sibling,", found.summary)
        assert found.summary.count("of which page:") == 3
        shared, own = found.questions.itertuples()
        assert sorted(shared.families) == ["page:de:<n>", "page:fr:<n>"]
        assert "in 400 keys, has been idle" in shared.evidence
        assert shared.bytes_freed == pytest.approx(freed, rel=0.1)
        assert own.pattern == "page:it:<n>" and "idle" not in own.evidence


def test_tenants_at_the_start_of_a_name_are_added_up_on_the_screen_and_in_a_file(r, tmp_path):
    accounts(r, 1_500)
    dice, tenants = Dice(), ("okafor", "quenby", "zorblat", "oddvar")
    stream(r, (("SET", f"{t}:yurt:{n}", dice.randbytes(900)) for t in tenants for n in range(99)))
    found = keylab.audit(r)
    assert "*:yurt:<n> (4 families) holds" in first_paragraph(found)
    assert list(found.questions.pattern) == ["*:yurt:<n>", "account:<n>"]
    found.save(path := tmp_path / "audit.json")
    assert [word for word in (*tenants, "yurt") if word in path.read_text()] == []
    assert "*:<word2>:<n> (4 families) holds" in first_paragraph(keylab.load(path))


@pytest.mark.parametrize(
    ("leak", "ttl", "leader"),
    [
        ("app:recs:{}", None, r"app:\*:<n> \(6 families\)"),
        ("app:recs:{}:v2", None, r"app:\*:<n> \(5 families\)"),
        ("app:recs:{}", 999, r"app:\w+:<n> with 4 siblings"),
    ],
    ids=["among them", "beside them", "unlike them"],
)
def test_siblings_do_not_hide_the_largest_family(r, tmp_path, leak, ttl, leader):
    for n in range(60):
        for word in ("okafor", "quenby", "zorblat", "oddvar", "yurt"):
            r.set(f"app:{word}:{n}", bytes(900), ex=ttl)
        r.set(leak.format(n), bytes(1_500))
    found = keylab.audit(r)
    [name] = re.findall(f"({leader}) holds", first_paragraph(found))
    largest = r"The largest single family, app:recs:\S+, holds .* and none of it expires"
    assert re.search(largest, first_paragraph(found)) and f"Question on {name}," in found.summary
    assert set(found.families_in(name).pattern) == set(found.questions.families[0])
    assert len(found.families_in(found.families.pattern[0])) == 1
    with pytest.raises(ValueError, match="is not the name of a family"):
        found.families_in("app:*")
    found.save(path := tmp_path / "audit.json")
    assert not re.search("okafor|quenby|zorblat|oddvar", path.read_text())
    opened = keylab.load(path)
    assert len(opened.families_in(opened.questions.pattern[0])) == len(found.families_in(name))


def test_an_index_among_sets_is_asked_about_by_itself(r):
    dice = Dice()
    ids = [dice.token() for _ in range(600)]
    r.mset({f"item:{each}": 1 for each in ids[:30]})
    for n, each in enumerate(ids):
        r.sadd(f"app:tags:{n % 30}", each)
        r.sadd(f"app:fans:{n % 30}", dice.token())
    asked = keylab.audit(r).questions.set_index("pattern").action
    assert "prune" in asked["app:tags:<n>"] and "prune" not in asked["app:fans:<n>"]


def test_a_shared_question_has_the_figure_of_all_its_families(r):
    days = {"clicks": 10, "views": 70}
    for kind, oldest in days.items():
        scores = ((n % 200, ago(oldest * n / 10_000), n) for n in range(10_000))
        stream(r, (("ZADD", f"user:{user}:{kind}", int(at), n) for user, at, n in scores))
    [question] = keylab.audit(r).questions.itertuples()
    trim = [("ZREMRANGEBYSCORE", name, 0, ago(7)) for name in r.scan_iter()]
    assert question.bytes_freed == pytest.approx(freed_by(r, lambda: stream(r, trim)), rel=0.2)
    assert "the oldest in the sample is ≈70 days old" in question.evidence


def test_growth_is_added_up_too_and_only_where_it_happened(r):
    accounts(r, 9_000)
    cache_in_every_locale(r)
    earlier = keylab.audit(r)
    stream(r, (("SET", f"cache:item:{n}:sv", bytes(900)) for n in range(40, 80)))
    assert "cache:item:<n>:sv has grown most" in first_paragraph(keylab.audit(r, since=earlier))
    cache_in_every_locale(r, range(40, 80))
    accounts(r, 11_000)
    headline = first_paragraph(keylab.audit(r, since=earlier))
    assert "cache:item:<n>:* (15 families) has grown most" in headline


def test_a_file_hides_the_words_of_a_shared_prefix_and_of_its_families(r, tmp_path):
    r.mset({f"okafor:{name}": bytes(9_000) for name in ("quenby", "zorblat", "oddvar")})
    found = keylab.audit(r)
    found.report(tmp_path / "report.md")
    found.save(tmp_path / "audit.json")
    text = "".join(file.read_text() for file in tmp_path.iterdir())
    assert [word for word in found.legend.values() if word in text] == [] and len(found.legend) == 4
    assert "Question on <word1>:* (3 families)" in keylab.load(tmp_path / "audit.json").summary
