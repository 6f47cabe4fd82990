"""`regressions`, on the cart repository of an invented shop."""

import subprocess
import sys
from functools import partial

import pytest

import keylab
from keylab.results.runs import NONE_FOUND
from tests.made_up import SAFE, result, run
from tests.support import ROOT


class EmptyCart(Exception):
    pass


class Carts:
    def __init__(self, r, fault=""):
        self.r, self.fault = r, fault

    def add(self, user, sku, quantity):
        cart, recent = f"cart:{user}", f"recent:{user}"
        pipe = self.r.pipeline(transaction=self.fault != "multi")
        pipe.hset(cart, sku, quantity).lpush(recent, sku)
        if self.fault == "memory":
            pipe.hset(f"copy:{cart}", sku, quantity).expire(f"copy:{cart}", 3600)
        if self.fault != "cap":
            pipe.ltrim(recent, 0, 9)
        if self.fault != "expire":
            pipe.expire(cart, 3600)
        pipe.expire(recent, 3600).execute()

    def items(self, user):
        found = self.r.hgetall(f"cart:{user}")
        if self.fault == "trip" and len(found) > 4:
            self.r.hlen(f"cart:{user}")
        return found

    def checkout(self, user):
        pipe = self.r.pipeline(transaction=self.fault != "multi")
        found, _ = pipe.hgetall(f"cart:{user}").delete(f"cart:{user}").execute()
        if not found:
            raise EmptyCart(user)
        return found


def carts(r, n, fault=""):
    repository = Carts(r, fault)
    for user in range(n):
        for sku in range(6 if user % 5 == 4 else 2):
            repository.add(user, f"sku{sku}", 1)
    return {
        "add": lambda i: repository.add(i, "sku9", 2),
        "items": repository.items,
        "checkout": repository.checkout,
    }


def measured(fault=""):
    layouts = {"carts": partial(carts, fault=fault)}
    return keylab.bench(layouts, [300], raises=EmptyCart, rounds=1)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    measured().save(path := tmp_path_factory.mktemp("carts") / "baseline.json")
    return path


def test_an_unchanged_layout_has_none(baseline):
    assert measured().regressions(baseline) == []


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("memory", "of memory, up from"),
        ("trip", "makes 1.19 round trips for each “items”, up from 1."),
        ("expire", "has a TTL on 50% of its keys, down from 100%."),
        ("multi", "is less safe in “add” and “checkout”. carts does not survive a race (checkout("),
        ("cap", "carts keeps growing"),
    ],
)
def test_each_planted_regression_is_named(baseline, fault, said):
    found = measured(fault).regressions(baseline)
    assert any(said in each for each in found), found
    assert len(found) == 1 or fault in ("multi", "cap"), found


def against(tmp_path, before, after):
    result(*before).save(tmp_path / "baseline.json")
    return result(*after).regressions(tmp_path / "baseline.json")


def test_times_gains_and_what_is_new_do_not_count(tmp_path):
    before = run("A", ttl_share=1, safety=SAFE | {"race": False}, trips=2)
    after = run("A", read=9_000, bytes_each=110, ttl_share=0.9)
    assert against(tmp_path, [before], [after, run("B"), run("A", 5)]) == []


def test_what_is_missing_or_broken_is_named(tmp_path):
    broken = run("B", status="fails", reason="it raised", samples={}) | {"memory": None}
    reads = run("C", samples={"read": run("C")["samples"]["read"]})
    assert against(tmp_path, map(run, "ABC"), [run("A", 500), broken, reads]) == [
        "A is missing at 1k things.",
        "B fails at 1k things: it raised.",
        "C at 1k things is missing the operation “write”.",
    ]


def test_round_trips_are_compared_on_the_items_that_both_counted(tmp_path):
    before, after = ([run("A", round_trips={"read": each})] for each in ([1, 9, 1, 1], [1, 9]))
    assert against(tmp_path, before, after) == []


@pytest.mark.parametrize(("ending", "counts"), [(NONE_FOUND, 1), ("it ran out of time", 0)])
def test_a_failure_of_what_was_unproven_counts_only_after_a_whole_search(tmp_path, ending, counts):
    before = run("A", safety=SAFE | {"race": None}, evidence={"race": f"it locks, and {ending}"})
    after = run("A", safety=SAFE | {"race": False}, evidence={"race": "(a story)"})
    assert len(against(tmp_path, [before], [after])) == counts


def test_a_baseline_that_cannot_be_used_says_what_to_do(tmp_path):
    now, path = result(run("A")), tmp_path / "baseline.json"
    with pytest.raises(FileNotFoundError, match=r"result\.save\('.*baseline.json'\)"):
        now.regressions(path)
    now.save(path)
    now.setup["servers"][""]["version"] = "Valkey 9.1.0"
    with pytest.raises(ValueError, match=r"from Redis 7\.0\.15.*save a new baseline"):
        now.regressions(path)
    with pytest.raises(keylab.FormatError, match="saved 'curves'"):
        now.regressions(ROOT / "tests/format-1/curves.json")


def test_pytest_shows_the_whole_counterexample(tmp_path):
    story = "(add):\n" + "".join(f"  {step}. add  INCR count\n" for step in range(1, 30))
    result(run("A")).save(tmp_path / "before.json")
    racy = run("A", safety=SAFE | {"race": False}, evidence={"race": story})
    result(racy).save(tmp_path / "after.json")
    (tmp_path / "test_it.py").write_text(
        "import keylab\n"
        "def test_it(): assert not keylab.load('after.json').regressions('before.json')"
    )
    ended = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert ended.returncode == 1 and story in ended.stdout.decode()
