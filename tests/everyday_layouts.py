"""Layout functions as people write them, sound and broken. Their data is invented."""

import asyncio
import itertools
import json
import random
import secrets
import threading
import time
import uuid
from datetime import UTC, datetime
from functools import partial

import redis

DICE = random.Random()


def json_feed(r, n, watched=False, id_first=False):
    posts = itertools.count(1)

    def push(i):
        post = next(posts) if id_first else None

        def change(client):
            feed = json.loads(client.get(i) or "[]")
            if watched:
                client.multi()
            client.set(i, json.dumps([post or next(posts), *feed][:5]))

        if watched:
            r.transaction(change, i)
        else:
            change(r)

    return {"push": push, "read": lambda i: json.loads(r.get(i) or "[]")}


def badge(r, n):
    """Were `show` called before `unseen` afterwards, it would hide the entry that was missed."""

    def add(i):
        r.pipeline().rpush(f"list:{i}", "x").incr(f"unseen:{i}").execute()

    def show(i):
        entries = r.llen(f"list:{i}")
        r.set(f"unseen:{i}", 0)
        return entries

    return {"add": add, "show": show, "unseen": lambda i: r.get(f"unseen:{i}")}


def torn_record(r, n):
    versions = itertools.count(1)
    for i in range(n):
        r.hset(i, mapping={"name": 0, "email": 0})

    def write(i):
        version = next(versions)
        r.hset(i, "name", version)
        r.hset(i, "email", version)

    return {"write": write, "read": lambda i: r.hgetall(i)}


def seats(r, n):
    """Only the last seat can be sold twice."""
    r.mset(dict.fromkeys(range(n), 7))
    return lambda i: int(r.get(i)) > 0 and r.decr(i) is not None


def peeking_queue(r, n):
    """It starts empty, so a pop has nothing to write until there has been a push."""

    def pop(i):
        if (job := r.lindex("jobs", 0)) is not None:
            r.lpop("jobs")
        return job

    return {"push": lambda i: r.rpush("jobs", i), "pop": pop}


def draining_queue(r, n):
    r.function_load("#!lua name=mine\nredis.register_function('f', function() return 2 end)")
    r.rpush("jobs", *range(n))
    return lambda i: int(r.lpop("jobs"))


def token_bucket(r, n, answer=bool):
    for i in range(n):
        r.hset(i, mapping={"tokens": 3, "at": time.time()})

    def take(i):
        tokens, then = map(float, r.hmget(i, "tokens", "at"))
        tokens += (time.time() - then) * 0.1
        if tokens >= 1:
            r.hset(i, mapping={"tokens": tokens - 1, "at": time.time()})
        return answer(tokens if tokens >= 1 else 0)

    return take


def fixed_window(r, n):
    def allow(i):
        key = f"{i}:{time.time() // 60}"
        if (hits := r.incr(key)) == 1:
            r.expire(key, 60)
        return hits <= 3

    return allow


def locked_counter(r, n, **lock):
    def add(i):
        with r.lock(f"lock:{i}", **lock):
            r.set(i, int(r.get(i) or 0) + 1)

    return {"add": add, "read": lambda i: r.get(i)}


def try_lock(r, n):
    def add(i):
        if not r.set(f"lock:{i}", 1, nx=True, ex=5):
            return "busy"
        r.pipeline().incr(i).delete(f"lock:{i}").execute()
        return "done"

    return add


def cache(r, n):
    def read(i):
        if (value := r.get(i)) is None:
            r.set(i, value := b"page", ex=60)
        return value

    def forget(i):
        r.delete(i)

    return {"read": read, "forget": forget}


def stock(r, n, units, silent=False):
    r.mset({i: units(i) for i in range(n)})

    def buy(i):
        if sold := int(r.get(i)) > 0:
            r.decr(i)
        return None if silent else sold

    return {"buy": buy, "left": r.get}


def stale_cache(r, n, warm=False):
    r.mset({f"{kind}:{i}": 0 for i in range(n) for kind in ["price", "cached"][: 1 + warm]})

    def read(i):
        if (value := r.get(f"cached:{i}")) is None:
            r.set(f"cached:{i}", value := r.get(f"price:{i}"))
        return value

    def update(i):
        r.pipeline().incr(f"price:{i}").delete(f"cached:{i}").execute()

    return {"read": read, "update": update}


def high_score(r, n):
    r.zadd("best", dict.fromkeys(range(n), 0))
    scores = itertools.count(1)

    def submit(i):
        if (score := next(scores)) > r.zscore("best", i):
            r.zadd("best", {i: score})

    return {"submit": submit, "best": lambda i: r.zscore("best", i)}


def lock_with_a_token(r, n):
    def acquire(i):
        if taken := r.setnx(i, uuid.uuid4().hex):
            r.expire(i, 600)
        return taken

    return acquire


async def async_counter(r, n):
    async def add(i):
        await r.set(i, int(await r.get(i) or 0) + 1)

    return {"add": add, "read": lambda i: r.get(i)}


def in_buckets_of_100(r, n):
    buckets = n // 100
    return lambda i: r.hincrby(i % buckets, i)


def python_lock(r, n):
    lock = threading.Lock()

    def add(i):
        with lock:
            return r.set(i, int(r.get(i) or 0) + 1)

    return add


def session(r, n, transaction=False, loaded=False):
    """Its answer is a new token, and no operation reads the TTL."""

    def login(i):
        token = secrets.token_hex(16)
        pipe = r.pipeline(transaction=transaction)
        pipe.hset(f"session:{token}", "user", i).expire(f"session:{token}", 600).execute()
        return token

    for i in range(n if loaded else 0):
        login(i)
    return login


def shared_list(r, n, field=False):
    """Two calls for one item write the same, and no operation reads."""
    load, store = (partial(r.hget, "h"), partial(r.hset, "h")) if field else (r.get, r.set)

    def join(i):
        store("room", json.dumps(sorted({*json.loads(load("room") or "[]"), i})))

    return join


def friends(r, n, transaction=False):
    def change(command, i):
        pipe = r.pipeline(transaction=transaction)
        pipe.execute_command(command, f"out:{i}", (i + 1) % n)
        pipe.execute_command(command, f"in:{(i + 1) % n}", i).execute()

    return {
        "add": partial(change, "SADD"),
        "drop": partial(change, "SREM"),
        "counts": lambda i: (r.scard(f"out:{i}"), r.scard(f"in:{i}")),
    }


def watching(r, n, slip=""):
    def add(i):
        with r.pipeline() as pipe:
            while True:
                early = r.get(i) if slip == "reads first" else None
                pipe.watch("other" if slip == "another key" else i)
                value = int((early if slip == "reads first" else r.get(i)) or 0)
                if slip == "unwatches":
                    pipe.unwatch()
                writer = r.pipeline() if slip == "another pipeline" else pipe
                if slip == "no multi":
                    return pipe.set(i, value + 1) and None
                writer.multi()
                writer.set(i, value + 1)
                try:
                    return writer.execute() and None
                except redis.WatchError:
                    continue

    return {"add": add, "read": r.get}


def expiring_counter(r, n, seconds=3600):
    """The counters are loaded, so EXPIRE is sent only once one has run out."""
    for i in range(n):
        r.set(i, 1, ex=seconds)
    return lambda i: r.incr(i) == 1 and r.expire(i, seconds) and None


def ban_at_the_limit(r, n):
    def attempt(i):
        if r.pipeline().incr(i).expire(i, 1).execute()[0] == 100:
            r.sadd("banned", i)

    return {"attempt": attempt, "banned": lambda i: r.sismember("banned", i)}


def delayed_jobs(r, n):
    """Nothing is due until time has passed. A stream makes the explorer follow the real clock."""

    def poll(i):
        for job in r.zrangebyscore("due", 0, datetime.now(UTC).timestamp(), 0, 1):
            r.pipeline().zrem("due", job).xadd("ready", {"job": job}).execute()
            return job

    return {"plan": lambda i: r.zadd("due", {i: time.time() + 86_400}), "poll": poll}


def paid_once(r, n):
    def pay(i):
        if r.set(f"seen:{i}", 1, nx=True, ex=3600):
            r.incrby(f"paid:{i}", 5)

    return {"pay": pay, "paid": lambda i: r.get(f"paid:{i}")}


def numbered_posts(r, n):
    """A crash only leaves a gap in the ids."""

    def post(i):
        r.pipeline().hset(f"post:{(number := r.incr('ids'))}", "by", i).incr(i).execute()
        return number

    return {"post": post, "count": r.get}


def neighbours(r, n):
    """It watches the payer, and overwrites the payee."""
    r.mset(dict.fromkeys(range(n + 1), 1_000))

    def pay(i):
        def move(pipe):
            ours, theirs = map(int, pipe.mget(i, i + 1))
            pipe.multi()
            pipe.mset({i: ours - 1, i + 1: theirs + 1})

        r.transaction(move, i)

    return {"pay": pay, "balance": r.get}


def scripted(r, n):
    script = r.register_script("return redis.call('SADD', KEYS[1], ARGV[1]) and nil")
    return lambda i: script([i], [uuid.uuid4().hex])


def announced(r, n):
    return lambda i: r.set(i, 1) and r.publish("changes", i) and None


def blocking_queue(r, n):
    return {"push": lambda i: r.lpush("jobs", i), "pop": lambda i: r.brpop("jobs", 0.01)}


def raffle(r, n):
    r.sadd("tickets", *range(n))
    return lambda i: (ticket := r.spop("tickets")) and r.sadd("drawn", ticket) and ticket


def passcode(r, n):
    return lambda i: r.set(i, DICE.randrange(10**6), ex=60)


def passcode_then_ttl(r, n):
    return lambda i: r.set(i, DICE.randrange(10**6)) and r.expire(i, 60)


def passcode_used_twice(r, n):
    r.mset({i: DICE.randrange(10**6) for i in range(n)})

    def redeem(i):
        code = r.get(i)
        r.delete(i)
        return code

    return redeem


def revived_session(r, n):
    for i in range(n):
        r.pipeline().hset(i, "user", i).expire(i, 600).execute()

    def touch(i):
        if r.exists(i):
            r.hset(i, "seen", 1)

    def logout(i):
        r.delete(i)

    return {"touch": touch, "logout": logout}


def coin(r, n):
    """Its generator is not reset with the layout, so its answers differ from run to run."""
    return lambda i: r.sadd("a", i) + r.sadd("b", i) >= 0 and DICE.random() < 0.5


def last_seen(r, n):
    def touch(i):
        r.set(i, datetime.now(UTC).isoformat())
        r.zadd("online", {i: time.time()})

    return {"touch": touch, "when": r.get}


def fan_out(r, n):
    """Its second write needs more items than the search loads."""
    return lambda i: r.set(i, 1) and n > 10 and r.sadd("large", i) and None


def odd_items(r, n):
    return lambda i: r.set(i, 1) and i == 2 and r.set("special", 1) and None


async def gathered(r, n):
    async def put(i):
        await asyncio.gather(r.set(f"a:{i}", 1), r.set(f"b:{i}", 1))

    return {"put": put, "both": lambda i: r.mget(f"a:{i}", f"b:{i}")}


async def async_watched(r, n):
    async def add(i):
        async def change(pipe):
            value = int(await pipe.get(i) or 0)
            pipe.multi()
            pipe.set(i, value + 1)

        await r.transaction(change, i)

    return {"add": add, "read": r.get}


def ticket(r, n, reads="back"):
    return lambda i: r.incr(i) and r.get(i if reads == "back" else "motto")


def acknowledged_once(r, n):
    """XACK does not trip WATCH."""
    for i in range(n):
        r.xadd("work", {"a": 1}, id=f"{i + 1}-0")
    r.xgroup_create("work", "all", 0)
    r.xreadgroup("all", "one", {"work": ">"})

    def finish(i):
        def once(pipe):
            if pipe.xpending_range("work", "all", f"{i + 1}-0", f"{i + 1}-0", 1):
                pipe.multi()
                pipe.xack("work", "all", f"{i + 1}-0").incr("done")

        r.transaction(once, "work")

    return finish


def hidden_read(r, n, how):
    """It watches the key that its read names, which is not the one that it reads."""
    r.rpush("named", "count")
    other = redis.Redis.from_url(r.url.replace("db=0", "db=1"))

    def add(i):
        def change(pipe):
            if how == "script":
                count = pipe.eval_ro("return redis.call('GET', 'count')", 1, "named")
            elif how == "sort":
                (count,) = pipe.execute_command("SORT_RO", "named", "BY", "no", "GET", "*")
            else:
                count = other.get("named")
            pipe.multi()
            if how == "database":
                pipe.select(1).set("named", int(count or 0) + 1).select(0)
            else:
                pipe.set("count", int(count or 0) + 1)

        r.transaction(change, "named")

    return add


def points_by_hand(r, n):
    """No operation reads the points."""

    def add(i):
        r.zadd("board", {i: (r.zscore("board", i) or 0) + 7})

    return add


def heartbeat_on_change(r, n):
    def beat(i):
        if r.get(i) != b"busy":
            r.set(i, "busy")

    r.mset(dict.fromkeys(range(n), "idle"))
    return beat


def session_of_an_item(r, n):
    """The loaded keys have their TTLs, so only a later first login can lose one."""

    def login(i):
        r.hset(i, "user", i)
        r.expire(i, 600)

    for i in range(n):
        login(i)
    return login


def popping(r, n, answer=list):
    r.zadd("jobs", {i: i for i in range(n)})
    return lambda i: answer(r.zpopmin("jobs"))


def unacknowledged(r, n, noack):
    for i in range(n):
        r.xadd("jobs", {"a": 1}, id=f"{i + 1}-0")
    r.xgroup_create("jobs", "all", 0)
    return lambda i: r.xreadgroup("all", "one", {"jobs": ">"}, 1, noack=noack)
