-- Add, move or remove one user.
-- KEYS: the size HASH, the index, the bucket.
-- ARGV: the id, its hash, the bucket's number, the due time. With no due time, the user is removed.
-- Reply: {number of buckets, number of users}. If the client chose the wrong bucket, nothing is
--   changed and the reply is {number of buckets} alone.
-- include permitted.lua
-- include expect.lua
-- include bucket_of.lua
-- include reindex.lua
local size, index, bucket, user = KEYS[1], KEYS[2], KEYS[3], ARGV[1]
expect(size, 'hash')
local buckets = tonumber(redis.call('HGET', size, 'buckets') or 1)
if bucket_of(ARGV[2], buckets) ~= tonumber(ARGV[3]) then return { buckets } end
expect(index, 'zset')
expect(bucket, 'zset')
local change
if ARGV[4] then
  change = redis.call('ZADD', bucket, ARGV[4], user)
else
  change = 0 - redis.call('ZREM', bucket, user)
end
reindex(index, bucket)
if change == 0 then return { buckets, tonumber(redis.call('HGET', size, 'users') or 0) } end
return { buckets, redis.call('HINCRBY', size, 'users', change) }
