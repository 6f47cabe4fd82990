"""The recommended tracker: a HASH per user, and a ZSET of the recent logins."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from keylab.arguments import unix_ms
from keylab.jobs.activity.base import Tracker, Users
from keylab.layout import PAGE, Client, Command, send_for_each
from keylab.lua import Script
from keylab.shards import Sharded

LOGIN = Script(__file__, "lua/login.lua")
LIKE = Script(__file__, "lua/like.lua")
PROFILE = Script(__file__, "lua/profile.lua", read_only=True)
FORGET = Script(__file__, "lua/forget.lua")
ACTIVE = Script(__file__, "lua/active.lua", read_only=True)
SWEEP = Script(__file__, "lua/sweep.lua")
ACTIVE_PAGE = 2 * PAGE


class Indexed(Tracker, Sharded):
    """The recommended layout: a HASH per user, and a ZSET of login times.

    Each login deletes up to ten expired logins, so the ZSET stays small without a scheduled
    cleanup.

    `active` is a single read if fewer than 2,000 users are active. With more users, or with shards,
    it takes several reads, so its answer is not a snapshot of one moment.
    """

    stored_as = "activity.Indexed/1"

    def put_login(self, user: str, at: int) -> None:
        LOGIN(self.r, [self.shard_of(user, write=True) + "logins"], user, at, self.window)

    def get_login(self, user: str) -> Any:
        return self.send("ZSCORE", self.shard_of(user) + "logins", user)

    def add_like(self, user: str) -> None:
        self.require_free("user:")
        shard = self.shard_of(user, write=True)
        self.run_at_most_once(LIKE, shard, [f"{shard}user:{user}"])

    def get_both(self, user: str) -> Any:
        return PROFILE(self.r, self._keys(user), user)

    def drop(self, user: str) -> None:
        self.require_free("user:")
        FORGET(self.r, self._keys(user), user)

    def _keys(self, user: str) -> list[str]:
        shard = self.shard_of(user)
        return [shard + "logins", f"{shard}user:{user}"]

    def logins_after(self, cutoff: int) -> Iterator[str]:
        keys = [shard + "logins" for shard in self.shard_prefixes()]

        def first_page(r: Client, key: str) -> Any:
            return r.zrange(key, f"({cutoff}", "+inf", byscore=True, offset=0, num=ACTIVE_PAGE)

        for key, users in zip(keys, send_for_each(self.r, keys, first_page), strict=True):
            # A plain ZRANGE is quicker than the script, but a full page can end in the middle of
            # logins that share a millisecond. In that case the script reads all the logins again,
            # page by page.
            after = cutoff if len(users) == ACTIVE_PAGE else None
            yield from map(self.text, users)
            while after is not None:
                after, users = ACTIVE(self.r, [key], after, ACTIVE_PAGE)
                yield from map(self.text, users)

    def sweep(self, now: datetime | None = None) -> int:
        """Delete every expired login now, in short steps, and return how many there were."""
        cutoff, swept = unix_ms(now) - self.window, 0
        for shard in self.shard_prefixes():
            while removed := SWEEP(self.r, [shard + "logins"], cutoff, PAGE):
                swept += removed
        return swept

    def bulk(self, users: Users, size: int) -> Iterator[Command]:
        for shard, batch in self.by_shard(users):
            yield from (("HSET", f"{shard}user:{user}", "likes", likes) for user, likes, _ in batch)
            yield from (
                ("ZADD", shard + "logins", at, user) for user, _, at in batch if at is not None
            )
