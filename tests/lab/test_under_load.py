import os
import signal
import time
from functools import partial
from itertools import islice

import psutil
import pytest

import keylab
from keylab.lab.layouts.item_order import item_numbers
from tests.support import python, wait_until

EXE = psutil.Process().exe()
under_load = partial(keylab.under_load, safety=False)


def freezing(r, n):
    def call(i):
        r.execute_command("DEBUG", "SLEEP", 0.2)
        time.sleep(0.15)

    return call


def gentle(r, n):
    return lambda i: time.sleep(0.001) if r.ping() else 1


@pytest.fixture(scope="module")
def result():
    return under_load([freezing, gentle], 10, seconds=0.7, config={"enable-debug-command": True})


def test_a_freeze_shows_in_the_neighbours_percentiles(result):
    frozen = result.table.set_index("layout").loc["freezing"]
    assert frozen.neighbour_max_us >= frozen.neighbour_p99_us >= 180_000 > frozen.idle_p50_us
    assert frozen.p99_us >= frozen.p50_us >= 350_000 and frozen.calls_per_second <= 1 / 0.35
    assert frozen.stall_us >= 199_000
    timeline = result.runs[0].loads["call"].timeline
    assert max(wait for _, wait in timeline) == pytest.approx(frozen.neighbour_max_us, abs=1)


def test_the_callers_throughput_is_marked_as_theirs_and_not_ranked(result):
    assert "server" not in set(result.table.limited_by)
    assert result.best(metric="calls_per_second") == ["freezing", "gentle"]
    assert "limited by the" in repr(result)


def test_a_pause_of_the_neighbour_itself_is_not_blamed_on_the_server():
    parent = os.getpid()

    def pausing(r, n):
        def call(i):
            if os.getpid() != parent and i == 0:
                forks = psutil.Process(parent).children()
                (neighbour,) = [p for p in forks if p.exe() == EXE and p.pid != os.getpid()]
                time.sleep(0.05)
                neighbour.suspend()
                time.sleep(0.5)
                neighbour.resume()
            r.ping()

        return call

    row = under_load([pausing], 10, neighbours=100, seconds=0.3).table.iloc[0]
    assert row.paused_us > 400_000 > row.neighbour_max_us


def test_it_saves_loads_and_draws(result, tmp_path):
    result.save(tmp_path / "saved.json")
    loaded = keylab.load(tmp_path / "saved.json")
    assert loaded.runs == result.runs
    assert len(loaded.plot().axes) == 2 and loaded.plot("neighbour_p99_us")._repr_png_()


def test_callers_are_processes_that_share_out_the_numbers_and_really_contend(tmp_path):
    niceness = os.nice(0)

    def watching(r, n):
        def add_one(pipeline):
            count = int(pipeline.get("n") or 0)
            time.sleep(0.001)
            pipeline.multi()
            pipeline.set("n", count + 1)

        def call(i):
            r.transaction(add_one, "n")
            if os.nice(0) > niceness:  # Only the callers under load give way to the server.
                with (tmp_path / str(os.getpid())).open("a") as file:
                    print(i, file=file)

        return call

    row = under_load([watching], 10, clients=4, seconds=0.5).table.iloc[0]
    assert row.round_trips_under_load > 1.2 * row.round_trips
    firsts = sorted(path.read_text().split()[0] for path in tmp_path.iterdir())
    assert firsts == sorted(map(str, islice(item_numbers(10), 4)))


def test_each_operation_starts_from_the_loaded_data():
    parent = os.getpid()

    def queue(r, n):
        r.rpush("queue", *range(n))

        def length(i):
            assert r.llen("queue") == n or os.getpid() == parent

        return {"pop": lambda i: r.lpop("queue"), "length": length}

    assert set(under_load([queue], 50, seconds=0.1).table.status) == {"ok"}


def test_an_error_in_a_caller_is_reported_and_the_others_are_measured():
    parent = os.getpid()

    def raising(r, n):
        return lambda i: gentle(r, n)(i) if os.getpid() == parent else 1 / 0

    def dying(r, n):
        return lambda i: gentle(r, n)(i) if os.getpid() == parent else os._exit(1)

    children = set(psutil.Process().children())
    table = under_load([raising, dying, gentle], 10, clients=2, seconds=0.1).table
    assert list(table.status) == ["fails", "fails", "ok"]
    assert "ZeroDivisionError" in table.reason[0] and "else 1 / 0" in table.reason[0]
    assert "died" in table.reason[1]
    assert set(psutil.Process().children()) <= children


@pytest.mark.parametrize("end", [signal.SIGINT, signal.SIGKILL])
def test_no_process_is_left(end):
    program = """
import os, keylab
parent = os.getpid()
def blocked(r, n):
    return lambda i: r.ping() if os.getpid() == parent else (print(flush=True), r.blpop("never"))
keylab.under_load([blocked], 10, clients=3, seconds=100)
"""
    with python(program, stderr=-3) as owner:
        assert owner.stdout.readline()
        family = psutil.Process(owner.pid).children(recursive=True)
        assert len(family) >= 5
        owner.send_signal(end)

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, family)))


@pytest.mark.parametrize(
    "options",
    [
        {"clients": 0},
        {"clients": 10_000},
        {"neighbours": 0.5},
        {"seconds": 0},
        {"nodes": 3},
        {"sizes": [10]},
    ],
)
def test_bad_arguments(options):
    with pytest.raises((TypeError, ValueError), match="|".join([*options, "one server"])):
        under_load([gentle], **options)


def test_i_stays_below_n_and_a_function_library_can_be_loaded_again():
    def parsed(r, n):
        r.function_load("#!lua name=mine\nredis.register_function('f', function() return 2 end)")
        r.hset("views", mapping=dict.fromkeys(range(n), 1))
        return {"add": lambda i: r.hincrby("views", i), "read": lambda i: int(r.hget("views", i))}

    result = under_load([parsed], 5, clients=2, seconds=0.1)
    assert list(result.table.reason) == ["", ""] and len(result.plot().axes) == 2


def test_a_call_that_hangs_only_under_load_fails_its_layout():
    parent = os.getpid()
    layouts = {
        "hangs": lambda r, n: lambda i: r.ping() if os.getpid() == parent else r.blpop("never")
    }
    result = under_load(layouts, 10, seconds=0.1, timeout=0.5)
    assert "had not returned" in result.table.reason[0]


def test_a_hundred_clients_need_under_256_open_files_and_too_many_are_refused():
    program = """
import keylab, resource
layouts = {"get": lambda r, n: lambda i: r.get(i)}
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
result = keylab.under_load(layouts, 10, clients=100, seconds=0.1, safety=False)
print(result.table.status[0], flush=True)
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 256))
try:
    keylab.under_load(layouts, 10, clients=100)
except keylab.TooBig as error:
    print(error)
"""
    with python(program) as owner:
        status, refusal = owner.stdout.read().splitlines()
    assert status == "ok" and "ulimit -n" in refusal


def test_the_progress_bar_moves_through_the_load(monkeypatch):
    shares = []

    def display(bar, *args, **options):
        if "under load" in bar.desc:
            shares.append(bar.n / bar.total)

    monkeypatch.setattr("keylab.lab.progress._LateBar.display", display)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    under_load([gentle], 10, seconds=2.2)
    assert shares[0] < 0.5 < 0.8 < shares[-1] and len(set(shares)) >= 3
