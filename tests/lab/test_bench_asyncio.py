"""Async layouts and operations in `bench` and `under_load`, beside plain ones."""

import asyncio
from functools import partial

import pytest

import keylab

QUICK = {"rounds": 3, "safety": False}


def plain(r, n):
    r.hset("views", mapping={i: i % 7 for i in range(n)})

    def add(i):
        return r.pipeline().hincrby("views", i, 0).hget("views", i).execute()

    return {"read": lambda i: r.hget("views", i), "add": add}


async def twin(r, n, wrong_at=None):
    await r.hset("views", mapping={i: i % 7 + (i == wrong_at) for i in range(n)})

    async def add(i):
        return await r.pipeline().hincrby("views", i, 0).hget("views", i).execute()

    return {"read": lambda i: r.hget("views", i), "add": add}


@pytest.mark.parametrize("options", [{}, {"protocol": 3, "decode_responses": True, "db": 2}])
def test_a_twin_has_the_same_counts_and_is_checked_like_any_other(options):
    layouts = {"plain": plain, "twin": twin, "wrong": partial(twin, wrong_at=199)}
    table = keylab.bench(layouts, [200], **options, **QUICK).table.set_index("layout")
    for metric in ("round_trips", "commands", "wire_bytes"):
        assert list(table[metric].twin) == pytest.approx(list(table[metric].plain), rel=0.05)
    assert list(table.bytes.twin) == pytest.approx(list(table.bytes.plain), abs=200)
    assert list(table.commands.twin) == [1, 4] and all(table.server_us.twin > 0)
    assert table.reason.wrong.iloc[0].startswith("read(199) returned")


def test_on_a_cluster():
    async def keys(r, n):
        for i in range(n):
            await r.set(i, i)
        return lambda i: r.get(i)

    row = keylab.bench([keys], [30], nodes=2, **QUICK).table.iloc[0]
    assert (row.reason, row.round_trips) == ("", 1)


def test_a_plain_layout_may_have_async_operations_or_a_loop_of_its_own():
    async def get(r):
        async with r.connect_async() as client:
            return [await client.get("k"), await client.get("k")]

    def mixed(r, n):
        client = r.connect_async(retry=None)

        async def awaited(i):
            return [await client.get("k"), await client.get("k")]

        return {"awaited": awaited, "bridged": lambda i: asyncio.run(get(r))}

    assert list(keylab.bench([mixed], [10], **QUICK).table.round_trips) == [2, 2]


async def busy(r, n):
    """It has a lock that is bound to its loop, a task in the background and a thread."""
    turns, requests = asyncio.Semaphore(2), asyncio.Queue()

    async def serve():
        while True:
            i, reply = await requests.get()
            reply.set_result(await asyncio.to_thread(str, i))

    async def echo(i):
        async with turns:
            requests.put_nowait((i, reply := asyncio.get_running_loop().create_future()))
            assert await r.echo(await reply) == b"%d" % i and not server.done()

    server = asyncio.create_task(serve())
    return lambda i: asyncio.gather(*(echo(i + step) for step in range(3)))


def test_under_load_inside_a_running_loop_which_then_goes_on():
    async def cell():
        task = asyncio.current_task()
        results = [
            keylab.under_load(layouts, 50, clients=3, seconds=0.2, timeout=5, safety=False)
            for layouts in ([plain, twin], [busy])
        ]
        await asyncio.sleep(0)
        assert asyncio.current_task() is task
        return [result.table for result in results]

    twins, gathered = asyncio.run(cell())
    assert {*twins.reason, *gathered.reason} == {""}
    assert list(twins.round_trips_under_load) == [1] * 4
    assert (gathered.round_trips[0], gathered.round_trips_under_load[0]) == (3, 3)


def test_slips_and_hangs_are_named():
    async def layout(operation, r, n):
        return partial(operation, r)

    async def no_await(r, i):
        return r.get(i)

    async def spins(r, i):
        while True:
            pass

    operations = {
        "await the call": no_await,
        "call its execute()": lambda r, i: r.pipeline().get(i),
        "async for": lambda r, i: r.scan_iter(),
        "had not returned": lambda r, i: r.blpop("never"),
        "timeout=0.5": spins,
    }
    layouts = {said: partial(layout, operation) for said, operation in operations.items()}
    layouts["async def"] = lambda r, n: twin(r, n)
    for row in keylab.bench(layouts, [10], timeout=0.5, **QUICK).table.itertuples():
        assert row.status == "fails" and row.layout in row.reason


def test_an_operation_that_leaves_a_task_running_fails():
    async def forgets(r, n):
        tasks = []

        async def add(i):
            tasks.append(asyncio.create_task(r.incr(i)))

        return add

    [run] = keylab.bench([forgets], [20], safety=False).runs
    assert run.status == "fails" and "still running: await it" in run.reason
