import gc
import gzip
import os
import signal
import stat
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

import keylab
from keylab.servers.dump_files import CRC, mapped
from keylab.servers.single import describe, has_command
from tests.support import dump_of, python, wait_until


def gone(pid, folder):
    return not psutil.pid_exists(int(pid)) and not Path(folder).exists()


def identity(r):
    return r.info("server")["process_id"], r.process.folder


def test_is_private_and_goes_with_its_block():
    with keylab.server() as r:
        pid, folder = identity(r)
        assert r.info("server")["tcp_port"] == 0
        assert psutil.Process(pid).net_connections("inet") == []
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert gone(pid, folder)


def test_derived_clients_do_not_stop_it_and_keep_it_alive():
    r = keylab.server()
    pid, folder = identity(r)
    r.client().close()
    pipeline = r.pipeline()
    del r
    gc.collect()
    assert pipeline.ping().execute() == [True]
    del pipeline
    gc.collect()
    assert gone(pid, folder)


@pytest.mark.parametrize("start", ["server()", "cluster(1)"])
def test_goes_when_its_owner_is_killed(start):
    program = (
        f"import keylab, sys; r = keylab.{start}; node = r.connect_to_nodes()[0]\n"
        "print(node.info()['process_id'], node.config_get('dir')['dir'], flush=True); "
        "sys.stdin.read()"
    )
    with python(program, stdin=-1) as owner:
        pid, folder = owner.stdout.readline().split()
        assert not gone(pid, folder)
        owner.send_signal(signal.SIGKILL)
        wait_until(lambda: gone(pid, folder))


def test_survives_a_kernel_interrupt_and_goes_with_a_restart():
    manager, kernel = start_new_kernel()

    def run(code):
        printed = []
        reply = kernel.execute_interactive(
            code, timeout=60, output_hook=lambda m: printed.append(m["content"].get("text", ""))
        )
        assert reply["content"]["status"] == "ok"
        return "".join(printed)

    try:
        pid, folder = run(
            "import keylab; r = keylab.server(); print(r.info()['process_id'], r.process.folder)"
        ).split()
        kernel.execute("r.set('blocked', 1); r.blpop('never')", stop_on_error=False)
        watcher = keylab.servers.single.redis.Redis(unix_socket_path=f"{folder}/socket")
        wait_until(lambda: watcher.info("clients")["blocked_clients"])
        manager.interrupt_kernel()
        assert kernel.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        assert run("print(r.get('blocked'))") == "b'1'\n"
        manager.restart_kernel()
        wait_until(lambda: gone(pid, folder))
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("start", [keylab.server, lambda: keylab.cluster(1)])
def test_another_client_keeps_it_alive(start):
    r = start().connect()
    gc.collect()
    assert r.set("key", 1)


def test_a_forked_child_leaves_it_running(r):
    program = (
        "import keylab, os, sys\nr = keylab.server()\nif not os.fork(): sys.exit()\nos.wait(); "
        "print(r.ping())"
    )
    assert python(program).communicate()[0] == "True\n"


def test_missing_or_old_server_says_what_to_install(tmp_path):
    with pytest.raises(keylab.ServerError, match=r"found no .*nowhere.*Install Redis 7"):
        keylab.server(binary=tmp_path / "nowhere")
    old = tmp_path / "redis-server"
    old.write_text("#!/bin/sh\necho 'Redis server v=6.2.14 sha=0'\n")
    old.chmod(0o700)
    with pytest.raises(keylab.ServerError, match=r"6\.2\.14, which is too old.*Install Redis 7"):
        keylab.server(binary=old)


def test_settings_apply_and_stay_text():
    awkward = 'a "b"\nport 1'
    with keylab.server(
        {"maxmemory": "10mb", "lazyfree-lazy-expire": True, "masterauth": awkward}
    ) as r:
        assert r.config_get("maxmemory", "lazyfree-lazy-expire", "masterauth", "port") == {
            "maxmemory": "10485760",
            "lazyfree-lazy-expire": "yes",
            "masterauth": awkward,
            "port": "0",
        }


def test_bad_settings_are_refused_and_leave_nothing(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="private, so port"):
        keylab.server({"Port": 1})
    with pytest.raises(ValueError, match="not the name"):
        keylab.server({"hz 10\nport": 1})
    children = psutil.Process().children()
    with pytest.raises(keylab.ServerError, match="no-such-setting"):
        keylab.server({"no-such-setting": 1})
    assert set(psutil.Process().children()) <= set(children)


def test_a_long_temporary_folder_is_no_obstacle(tmp_path, monkeypatch):
    long = tmp_path / ("x" * 120)
    long.mkdir()
    monkeypatch.setattr("tempfile.tempdir", os.fspath(long))
    with keylab.server() as r:
        assert r.ping()


@pytest.fixture
def dump(r, tmp_path):
    r.mset({f"user:{n}": n for n in range(100)})
    r.hset("cart", mapping={"pear": 1, "fig": 2})
    r.connect(db=3).set("elsewhere", 1, exat=2**32)
    return dump_of(r).rename(tmp_path / "backup.rdb")


def rewrite(path, old, new):
    """Change a dump, and keep its checksum right."""
    body = path.read_bytes()[:-8]
    assert body.count(old) == 1
    body = body.replace(old, new)
    path.write_bytes(body + CRC.calc(body).to_bytes(8, "little"))


@pytest.mark.parametrize("config", [{}, {"appendonly": True}, {"dbfilename": "other.rdb"}])
def test_a_dump_is_copied_and_never_changed(dump, config, caplog):
    before = dump.read_bytes()
    with keylab.server(config, dump=dump, decode_responses=True) as copy:
        assert copy.dbsize() == 101 and copy.hgetall("cart") == {"pear": "1", "fig": "2"}
        assert copy.connect(db=3).expiretime("elsewhere") == pytest.approx(2**32, abs=60)
        assert copy.config_get("appendonly") == {
            "appendonly": "yes" if config.get("appendonly") else "no"
        }
        copy.flushall()
        copy.save()
    assert dump.read_bytes() == before and list(dump.parent.iterdir()) == [dump]
    assert caplog.messages == []


def test_a_dump_is_loaded_under_the_given_settings_and_its_loading_leaves_no_trace(dump):
    dump.write_bytes(gzip.compress(dump.read_bytes()))
    config = {"hash-max-listpack-entries": 1, "slowlog-log-slower-than": 0}
    with keylab.server(config, dump=str(dump)) as copy:
        assert copy.object("encoding", "cart") == b"hashtable"
        assert "cmdstat_debug" not in copy.info("commandstats")
        assert copy.info("memory")["number_of_cached_scripts"] == 0
        assert not any(b"DEBUG" in entry["command"] for entry in copy.slowlog_get(100))


def test_last_years_dump_has_its_keys_with_the_ttls_and_idle_times_that_they_had(tmp_path):
    with keylab.server({"maxmemory": "1gb", "maxmemory-policy": "allkeys-lru"}) as r:
        now, year = r.time()[0], 365 * 86_400
        r.set("lasting", "for ever")
        r.set("far off", 1, pxat=2**62)
        r.connect(db=3).set("cached", 1, exat=now + 300)
        r.restore("idle", (now + 900) * 1_000, r.dump("lasting"), absttl=True, idletime=50_000)
        dump = dump_of(r).rename(tmp_path / "old.rdb")
    written = mapped(dump).written
    rewrite(dump, *(b"ctime\xc2" + at.to_bytes(4, "little") for at in (written, written - year)))
    for ttl in (300, 900):
        rewrite(dump, *(((at + ttl) * 1_000).to_bytes(8, "little") for at in (now, now - year)))
    with keylab.server(dump=dump) as copy:
        assert copy.connect(db=3).ttl("cached") == pytest.approx(300, abs=30)
        assert copy.ttl("idle") == pytest.approx(900, abs=30)
        assert copy.object("idletime", "idle") == pytest.approx(50_000, abs=30)
        assert copy.ttl("lasting") == -1 and copy.ttl("far off") > 100 * year


def test_a_hash_keeps_the_fields_that_have_expired_since(r, tmp_path):
    if not has_command(r, "hexpire"):
        pytest.skip("this server has no TTLs on fields")
    now = r.time()[0]
    r.hset("cart", mapping={"pear": 1, "fig": 2})
    r.hexpireat("cart", now + 300, "pear")
    dump = dump_of(r).rename(tmp_path / "old.rdb")
    written = mapped(dump).written
    rewrite(dump, *(b"ctime\xc2" + at.to_bytes(4, "little") for at in (written, written - 1_000)))
    body = dump.read_bytes()[:-8].replace(
        *(((at + 300) * 1_000).to_bytes(8, "little") for at in (now, now - 1_000))
    )
    dump.write_bytes(body + CRC.calc(body).to_bytes(8, "little"))
    with keylab.server(dump=dump) as copy:
        assert copy.hlen("cart") == 2 and 250 < copy.httl("cart", "pear")[0] < 1_100


def test_it_says_what_a_base_file_lacks(dump, caplog):
    keylab.server(dump=dump.rename(dump.with_name("appendonly.aof.1.base.rdb"))).close()
    [lacking] = caplog.messages
    assert "every later write is missing" in lacking


@pytest.mark.parametrize(
    ("spoil", "config", "message"),
    [
        (lambda path: path.unlink(), {}, "is not a file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), {}, "cut short or damaged"),
        (lambda path: rewrite(path, b"user:77", b"user:78"), {}, "duplicated key"),
        (
            lambda path: rewrite(path, path.read_bytes()[:9], path.read_bytes()[:6] + b"099"),
            {},
            r"a dump from \w+ \d.*format version 99.*binary=",
        ),
        (lambda path: None, {"databases": 2}, "more than 2 databases"),
    ],
)
def test_a_dump_that_cannot_be_loaded_gets_one_line_and_leaves_nothing(
    dump, spoil, config, message
):
    spoil(dump)
    children = psutil.Process().children()
    with pytest.raises(keylab.FormatError, match=message) as raised:
        keylab.server(config, dump=dump)
    assert "\n" not in str(raised.value)
    assert set(psutil.Process().children()) <= set(children)


def test_a_url_is_no_dump_and_its_password_is_not_shown():
    with pytest.raises(keylab.FormatError, match=r"^A URL is not a file"):
        keylab.server(dump="redis://reader:s3cret@example.com")


def test_a_dump_that_is_too_large_for_the_machine_is_refused(r, dump):
    header = mapped(dump)
    assert header.version == describe(r) and abs(header.written - r.time()[0]) < 600
    used = b"used-mem\xc2" + header.used_memory.to_bytes(4, "little")
    rewrite(dump, used, b"used-mem\x0e" + b"%d" % (40 * 10**12))
    with pytest.raises(keylab.TooBig, match=r"needs about 60 TB of memory, and this machine has"):
        keylab.server(dump=dump)
