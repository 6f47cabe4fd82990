-- KEYS: the writer, the HASH of counts, the ZSET of idle times.
-- ARGV: the request's number, the id, when the user will be idle. Reply: their unsealed count.
-- include expect.lua
-- include stamped.lua
return stamped(function()
  expect(KEYS[2], 'hash')
  expect(KEYS[3], 'zset')
  redis.call('ZADD', KEYS[3], 'GT', ARGV[3], ARGV[2])
  return redis.call('HINCRBY', KEYS[2], ARGV[2], 1)
end)
