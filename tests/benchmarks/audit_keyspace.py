"""An invented application's keys: some written by real libraries, the rest heavy-tailed."""

import json
import random
import secrets
import uuid

from keylab.lab.layouts.loading import stream
from keylab.layout import batched, flat

DAY = 86_400
WORDS = "red blue oak steel lamp chair table small large new classic soft garden desk".split()  # noqa: SIM905


def django_cache_and_sessions(r, n):
    import django
    from django.conf import settings

    if not settings.configured:
        settings.configure(SECRET_KEY="invented")
        django.setup()
    from django.contrib.sessions.backends.cache import SessionStore
    from django.core.cache.backends.redis import RedisCache

    cache, dice = RedisCache(f"unix://{r.process.socket_path}", {}), random.Random(1)
    for i in range(n):
        cache.set(f"fragment_{i}", " ".join(dice.choices(WORDS, k=tail(dice, 20, 5_000))), DAY)
        session = SessionStore()
        session._cache = cache
        session.update({"_auth_user_id": str(i), "_auth_user_hash": secrets.token_hex(32)})
        session.save()


def flask_sessions(r, n):
    import flask
    from flask_session import Session

    app = flask.Flask(__name__)
    app.config.update(SESSION_TYPE="redis", SESSION_REDIS=r)
    Session(app)

    @app.route("/<int:user>")
    def log_in(user):
        flask.session.update(user=user, csrf=secrets.token_hex(20), seen=list(range(user % 200)))
        return ""

    browser = app.test_client(use_cookies=False)
    for i in range(n):
        browser.get(f"/{i}")


def rq_jobs(r, n):
    import rq

    queue = rq.Queue(connection=r)
    for i in range(n):
        queue.enqueue("shop.send_receipt", i, f"customer{i}@example.com")


def rate_limits(r, n):
    import limits

    storage = limits.storage.RedisStorage("redis://", connection_pool=r.connection_pool)
    limiter, limit = limits.strategies.MovingWindowRateLimiter(storage), limits.parse("100/day")
    for i in range(n):
        for _ in range(1 + i % 3):
            limiter.hit(limit, f"10.{i % 251}.{i // 251}.7")


LIBRARIES = [django_cache_and_sessions, flask_sessions, rq_jobs, rate_limits]
# How each writer's names start. They judge the patterns, and keylab is never shown them.
WRITERS = [
    b":1:fragment_", b":1:django.contrib.sessions.cache", b"session:", b"rq:job:", b"rq:queue:",
    b"LIMITS:", b"views:", b"product:", b"user:", b"followers:", b"recent:", b"permissions:",
    b"events-", b"api_token_for_the_mobile_app:",
]  # fmt: skip


def tail(dice, least, most):
    return min(int(least * dice.paretovariate(1.2)), most)


def own_keys(n):
    """About n of (name, type, value, TTL). Most are small, and a few hold much of the memory."""
    dice = random.Random(0)

    def text(words):
        return " ".join(dice.choices(WORDS, k=words))

    def new_id():
        return str(uuid.UUID(int=dice.getrandbits(128)))

    for i in range(n * 80 // 100):
        yield f"views:{i}", "string", str(i * 7 % 50_000), None
    for i in range(n * 8 // 100):
        yield f"api_token_for_the_mobile_app:{dice.randbytes(20).hex()}", "string", str(i), DAY
    for i in range(n * 4 // 100):
        record = {
            "id": i,
            "title": text(4),
            "price": i % 9_999,
            "about": text(tail(dice, 25, 9_999)),
        }
        yield f"product:{i}", "string", json.dumps(record), None
    for i in range(n * 5 // 100):
        fields = {"display_name": text(2), "email_address": f"u{i}@example.com", "visit_count": i}
        yield f"user:{i}", "hash", fields | {"biography": text(17 if i % 3 == 0 else 3)}, None
    for i in range(n // 1_000):
        yield f"followers:{i}", "set", dice.sample(range(10**8), tail(dice, 150, 50_000)), None
    for i in range(n // 200):
        yield f"recent:{i}", "zset", {new_id(): j for j in range(tail(dice, 12, 20_000))}, DAY
    for i in range(n // 100):
        yield f"permissions:{i}", "set", [f"{word}:{i % 6}" for word in WORDS], None
    for _ in range(n // 500):
        yield f"events-{new_id()}", "list", [text(12) for _ in range(tail(dice, 8, 20_000))], None


def write(r, keys):
    stream(r, (command for key in keys for command in _commands(*key)))


def _commands(name, kind, value, ttl):
    if kind == "string":
        yield "SET", name, value
    elif kind == "hash":
        yield "HSET", name, *flat(value.items())
    elif kind == "zset":
        yield from (
            ("ZADD", name, *flat(pair[::-1] for pair in part)) for part in batched(value.items())
        )
    else:
        yield from (
            ({"set": "SADD", "list": "RPUSH"}[kind], name, *part) for part in batched(value)
        )
    if ttl:
        yield "EXPIRE", name, ttl


def fill(r, own, by_each_library):
    for library in LIBRARIES:
        library(r, by_each_library)
    write(r, own_keys(own))


def everything(r):
    """Every key of a server, as `write` takes them."""
    read = {
        "string": r.get,
        "hash": r.hgetall,
        "set": lambda name: list(r.smembers(name)),
        "list": lambda name: r.lrange(name, 0, -1),
        "zset": lambda name: dict(r.zrange(name, 0, -1, withscores=True)),
    }
    for name in r.scan_iter(count=1_000):
        kind = r.type(name).decode()
        yield name, kind, read[kind](name), max(r.ttl(name), 0)
