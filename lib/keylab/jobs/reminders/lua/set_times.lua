-- Set both of a user's times, or remove both.
-- KEYS: the ZSET of due times, the HASH of give-up times.
-- ARGV: the id, the due time, the give-up time. With only the id, the user is removed.
-- include permitted.lua
-- include expect.lua
expect(KEYS[1], 'zset')
expect(KEYS[2], 'hash')
if ARGV[2] then
  redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])
  redis.call('HSET', KEYS[2], ARGV[1], ARGV[3])
else
  redis.call('ZREM', KEYS[1], ARGV[1])
  redis.call('HDEL', KEYS[2], ARGV[1])
end
