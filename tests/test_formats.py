"""How clients agree on `<prefix>format`."""

import pytest

import keylab
from keylab.jobs import directory, records

SCHEMA = records.Schema(("name",))
KA = {"national_code": "7", "first_name": "Ka", "last_name": "Rive", "job": "nurse"}


@pytest.fixture(autouse=True)
def never_trusted(monkeypatch):
    monkeypatch.setattr("keylab.formats.TRUST_SECONDS", 0)


def test_buckets_record_their_count_again_after_redis_is_emptied(r):
    writer = records.Buckets(r, SCHEMA, capacity=500)
    for _ in range(2):
        r.flushall()
        writer.write("a", {"name": "Ka"})
    assert records.Buckets(r, SCHEMA).read("a") == {"name": "Ka"}


def test_a_client_keeps_to_the_shards_that_it_followed(r):
    directory.Directory(r, shards=5).add(**KA)
    follower = directory.Directory(r)
    assert follower.get("7") == KA
    r.delete("directory:format")
    follower.add(**{**KA, "national_code": "8"})
    assert len(directory.Directory(r).by_job("nurse")) == 2


@pytest.mark.parametrize(
    "stored",
    [
        "directory.Directory/2 shards=0",
        "directory.Directory/1 shards=x",
        "7",
        "directory.Directory/1 shards=99999",
    ],
)
def test_another_format_is_refused_and_kept(r, stored):
    r.set("directory:format", stored)
    with pytest.raises(keylab.FormatError, match="directory:format says"):
        directory.Directory(r).add(**KA)
    assert r.keys() == [b"directory:format"]
