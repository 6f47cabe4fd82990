-- Return the open batch, first making one from idle users' counts if there is none.
-- KEYS: the counts, the idle times, the batch, the stream (a HASH of `id` and `batch`).
-- ARGV: now, the most users in a batch, an id in case the stream is new.
-- Reply: {stream id, batch number, 1 if more users are idle, {user, count, ...}}, or nil.
-- include expect.lua
local counts, idle, batch, stream = unpack(KEYS)
expect(counts, 'hash')
expect(idle, 'zset')
expect(batch, 'hash')
expect(stream, 'hash')
if redis.call('EXISTS', batch) == 0 then
  local users = redis.call('ZRANGE', idle, '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[2])
  if #users == 0 then return false end
  -- Removing first lets a flush run at maxmemory, where it is what frees memory.
  redis.call('ZREM', idle, unpack(users))
  for _, user in ipairs(users) do
    redis.call('HSET', batch, user, redis.call('HGET', counts, user) or 0)
  end
  redis.call('HDEL', counts, unpack(users))
  -- The clock keeps numbers rising even if a failover takes the stream back a few batches.
  local time = redis.call('TIME')
  local number = math.max((redis.call('HGET', stream, 'batch') or 0) + 1, time[1] * 1000000 + time[2])
  redis.call('HSETNX', stream, 'id', ARGV[3])
  redis.call('HSET', stream, 'batch', string.format('%.0f', number))
end
local id, number = unpack(redis.call('HMGET', stream, 'id', 'batch'))
return { id, number, math.min(redis.call('ZCOUNT', idle, '-inf', ARGV[1]), 1), redis.call('HGETALL', batch) }
