"""An exhibit: an index that nobody sweeps. Do not use it."""

from keylab.jobs.activity.recommended import Indexed


class NeverSwept(Indexed):
    pitfall = "a ZSET's members never expire, so the index grows for ever"

    def put_login(self, user: str, at: int) -> None:
        self.r.zadd(self.shard_of(user, write=True) + "logins", {user: at})
