-- Delete a user's login and likes.
-- KEYS: the ZSET of logins, the user's HASH. ARGV: the id.
-- include permitted.lua
-- include expect.lua
expect(KEYS[1], 'zset')
expect(KEYS[2], 'hash')
redis.call('ZREM', KEYS[1], ARGV[1])
redis.call('UNLINK', KEYS[2])
