import gc
import os
import signal
import stat
from pathlib import Path

import psutil
import pytest
from jupyter_client.manager import start_new_kernel

import keylab
from tests.support import python, wait_until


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
