-- Split a bucket, or merge the last one back, unless another client has just done so.
-- KEYS: the size HASH, the index, a bucket, the bucket that is split from it.
-- ARGV: the number of buckets before, and after.
-- Reply: the number of buckets.
-- include permitted.lua
-- include expect.lua
-- include bucket_of.lua
-- include reindex.lua
local buckets, wanted = tonumber(redis.call('HGET', KEYS[1], 'buckets') or 1), tonumber(ARGV[2])
if buckets ~= tonumber(ARGV[1]) then return buckets end
for i = 2, 4 do expect(KEYS[i], 'zset') end
redis.call('HSET', KEYS[1], 'buckets', wanted)
-- Both buckets are rebuilt, so one that outgrew the compact encoding gets it back.
local old = { redis.call('ZRANGE', KEYS[3], 0, -1, 'WITHSCORES'), redis.call('ZRANGE', KEYS[4], 0, -1, 'WITHSCORES') }
redis.call('DEL', KEYS[3], KEYS[4])
for _, entries in ipairs(old) do
  for i = 1, #entries, 2 do
    local hashed = tonumber(string.sub(redis.sha1hex(entries[i]), 1, 8), 16)
    local bucket = bucket_of(hashed, wanted) == buckets and KEYS[4] or KEYS[3]
    redis.call('ZADD', bucket, entries[i + 1], entries[i])
  end
end
reindex(KEYS[2], KEYS[3])
reindex(KEYS[2], KEYS[4])
return wanted
