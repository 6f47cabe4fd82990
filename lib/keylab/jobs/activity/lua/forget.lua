-- KEYS: the logins, the user's HASH. ARGV: the id, the logins' type.
-- include expect.lua
expect(KEYS[1], ARGV[2])
expect(KEYS[2], 'hash')
redis.call(ARGV[2] == 'zset' and 'ZREM' or 'HDEL', KEYS[1], ARGV[1])
redis.call('UNLINK', KEYS[2])
