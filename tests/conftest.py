import fakeredis
import pytest
from hypothesis import HealthCheck, settings

import keylab
from keylab.jobs.timers.rivals import NOTIFICATIONS_ON

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

CLIENTS = [
    (backend, protocol, decode)
    for backend in ("real", "fake")
    for protocol in (2, 3)
    for decode in (False, True)
]
# These files take longest. Started first, they leave short ones to even out the workers at the end.
SLOWEST = ("test_notebooks.py", "test_every_layout.py", "test_docs.py", "test_cli.py")
SLOWEST += ("test_browser.py", "test_bench_hazards.py", "test_advise.py")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in SLOWEST)


@pytest.fixture(scope="session")
def shared_server():
    with keylab.server(NOTIFICATIONS_ON) as server:
        yield server


@pytest.fixture
def r(shared_server):
    shared_server.flushall()
    shared_server.slowlog_reset()  # or an audit would tell of another test's stalls
    return shared_server


@pytest.fixture
def new_server():
    """For reading memory. On the shared server, other tests' clients can go during a reading."""
    with keylab.server() as server:
        yield server


@pytest.fixture(
    params=CLIENTS, ids=lambda kind: f"{kind[0]}-resp{kind[1]}-{'text' if kind[2] else 'bytes'}"
)
def any_client(request, r):
    """Each kind of client that a user may hand to a layout."""
    backend, protocol, decode = request.param
    options = {"protocol": protocol, "decode_responses": decode}
    if backend == "fake":
        return fakeredis.FakeRedis(server=fakeredis.FakeServer(), **options)
    return r.connect(**options)
