"""Which patterns the census finds, from names alone."""

import base64
import random
import string
import struct
import uuid
from collections import defaultdict

import pytest

from keylab.auditing.families import census
from keylab.auditing.families.patterns import OTHER, Patterns, from_user
from keylab.auditing.sources.keys import Facts, Place

dice = random.Random(0)


def number():
    return dice.randrange(10**6)


def letters(count, alphabet=string.ascii_letters):
    return "".join(dice.choices(alphabet, k=count))


def nickname():
    return "".join(
        dice.choices(["ka", "lo", "mi", "ra", "ten", "su", "bo", "na", "vi", "del"], k=4)
    )


NICKNAMES = [nickname() for _ in range(2_000)]


def regular():
    """A few customers have most of the keys."""
    return NICKNAMES[min(int(dice.paretovariate(0.6)), 1_999)]


def address():
    return ".".join(str(dice.randrange(256)) for _ in range(4))


WRITERS = {
    "user:<n>": lambda: f"user:{number()}",
    "user:<n>:cart": lambda: f"user:{number()}:cart",
    "user:<n>:gadgets": lambda: f"user:{number()}:gadgets",
    "<n>_last_login": lambda: f"{number()}_last_login",
    "page/en/<n>": lambda: f"page/en/{number()}",
    "job-<uuid>": lambda: f"job-{uuid.UUID(int=dice.getrandbits(128))}",
    "sess<32 chars>": lambda: f"sess{letters(32)}",
    "otp:<email>": lambda: f"otp:{nickname()}.{nickname()}@example.com",
    "hits.<ip>.<date>": lambda: f"hits.{address()}.2026-0{dice.randint(1, 9)}-11",
    "{<text>}:x": lambda: f"{{{nickname()}}}:x",
    "blob:<any>": lambda: b"blob:" + dice.randbytes(8),
    "pk:<any>": lambda: b"pk:" + struct.pack(">I", number()) + b":seen",
    "<bytes>": lambda: b"\x01" + dice.randbytes(15),
    "session:<43 chars>": lambda: b"session:" + base64.urlsafe_b64encode(dice.randbytes(32))[:43],
    "tok:<any>": lambda: b"tok:" + base64.b64encode(dice.randbytes(24)),
    "msg:<text>:<n>": lambda: f"msg:{regular()}:{number()}",
    "<text>:inbox": lambda: f"{regular()}:inbox",
    "<text>_prefs": lambda: f"{nickname()}_prefs",
    "etag:<hex>": lambda: f"etag:{letters(8, '0123456789abcdef')}",
    "profile:<text>": lambda: f"profile:{nickname()}{number()}",
    "search:<text>": lambda: f"search:{nickname()} {nickname()}",
    "cache:<40 chars>": lambda: f"cache:{letters(40)}",
    "cache:widget:<n>": lambda: f"cache:widget:{number()}",
    "chat:v2:<n>": lambda: f"chat:v2:{number() - 500_000}",
    "token<32 chars>": lambda: b"token" + base64.urlsafe_b64encode(dice.randbytes(24)),
    "корзина:<n>": lambda: f"корзина:{number()}",
}


class Names:
    def __init__(self, names, weight=100):
        self.names = [name if isinstance(name, bytes) else name.encode() for name in names]
        self.facts, self.weight = Facts("dump", "", 0, keys=len(names)), weight

    def entries(self):
        for at in range(0, len(self.names), 500):
            page = self.names[at : at + 500]
            yield Place(0, 0), [(name, "string", self.weight, False, 0, 0) for name in page]


@pytest.fixture(autouse=True)
def seeded():
    """No test's names depend on the tests that ran before it."""
    dice.seed(0)


def counted(names, given=(), weight=100):
    result = census.Census(Names(names, weight), Patterns(from_user(given)), keep=1)
    result.take(lambda share: None)
    return result


def keys_by_pattern(result):
    families = result.families().items()
    return {
        family.pattern: sum(each.keys for each in strata.values()) for family, strata in families
    }


@pytest.mark.parametrize("keys", [20_000, 50_000])
def test_no_family_is_split_or_merged(keys):
    dice.seed(keys)
    weights = [dice.choice([1, 3, 10]) for _ in WRITERS]
    written = dice.choices(list(WRITERS), weights, k=keys)
    names = Names([WRITERS[pattern]() for pattern in written]).names
    result, found = counted(names), defaultdict(set)
    for pattern, name in zip(written, names, strict=True):
        found[pattern].add(result.patterns.of(name))
    assert found == {pattern: {pattern} for pattern in WRITERS}
    assert keys_by_pattern(result) == {pattern: written.count(pattern) for pattern in WRITERS}


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["webhook_deadletter"], "webhook_deadletter"),
        (["namespace:keyv"], "namespace:keyv"),
        (["huey.results.shop"], "huey.results.shop"),
        (
            [f"{uuid.UUID(int=n)}.reply.celery.pidbox" for n in range(9)],
            "<uuid>.reply.celery.pidbox",
        ),
        ([f"graphql:{letters(20)}" for _ in range(99)], "graphql:<20 chars>"),
        ([letters(26) for _ in range(99)], "<26 chars>"),
        ([f"tenant_zorblat:{n}" for n in range(99)], "tenant_zorblat:<n>"),
        ([f"tenant_{each}:{n}" for each in NICKNAMES[:99] for n in (1, 2)], "tenant_<text>:<n>"),
        (["otp:ada.k@example.com"], "otp:<email>"),
        ([b"\x01\x02\xff"], "<bytes>"),
    ],
)
def test_a_part_is_a_word_unless_it_takes_many_values(names, pattern):
    assert keys_by_pattern(counted(names)) == {pattern: len(names)}


def test_a_large_key_among_many_strays_has_a_family_of_its_own():
    source = Names([letters(dice.randint(3, 12)) for _ in range(500)])
    page = [(name, "string", 100, False, 0, 0) for name in source.names]
    source.entries = lambda: [(Place(0, 0), [*page, (b"deadletter", "list", 10**6, False, 0, 0)])]
    result = census.Census(source, Patterns(), keep=1)
    result.take(lambda share: None)
    assert keys_by_pattern(result) == {"deadletter": 1, OTHER: 500}
    assert result.largest[0].name == b"deadletter"


@pytest.mark.parametrize("sequel", ["", "v2:", "id:", "user:"])
def test_features_that_go_on_alike_are_not_merged(sequel):
    starts = [f"{word}:{sequel}" for word in ("gizmo", "widget", "sprocket")]
    names = [f"{start}{n}" for start in starts for n in range(99)]
    assert keys_by_pattern(counted(names)) == {f"{start}<n>": 99 for start in starts}


def test_odd_keys_share_one_row():
    names = [f"user:{n}" for n in range(1_000)] + ["zorblat", "tmp 1", "", "x" * 100_000]
    assert keys_by_pattern(counted(names)) == {
        "user:<n>": 1_000,
        OTHER: 2,
        "zorblat": 1,
        "tmp <n>": 1,
    }


def test_the_users_patterns_come_first():
    names = [f"page/{language}/{n}" for language in ("en", "de") for n in range(99)]
    assert keys_by_pattern(counted(names)) == {"page/en/<n>": 99, "page/de/<n>": 99}
    assert keys_by_pattern(counted(names, ["page/*"])) == {"page/<any>": 198}
    assert Patterns(from_user("a.(b)<n>")).of(b"ax(b)1") == OTHER
    with pytest.raises(ValueError, match="cannot hold <id>"):
        from_user(["user:<id>"])


def test_the_names_held_do_not_grow_with_the_keys(monkeypatch):
    monkeypatch.setattr(census, "KEPT", 64)
    monkeypatch.setattr(census, "WAITING", 1_000)
    formless = [letters(dice.randint(3, 12)) for _ in range(10_000)]
    result = counted([f"user:{n}" for n in range(10_000)] + formless)
    assert keys_by_pattern(result) == {"user:<n>": 10_000, OTHER: 10_000}
    assert all(
        len(each.kept) <= 64 for strata in result.families().values() for each in strata.values()
    )
