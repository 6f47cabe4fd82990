-- Read one user's due time.
-- KEYS: the size HASH, the index, the bucket. ARGV: the id, its hash, the bucket's number.
-- Reply: {number of buckets, the time or nil}. If the client chose the wrong bucket, the reply is
--   {number of buckets} alone.
-- include permitted.lua
-- include expect.lua
-- include bucket_of.lua
expect(KEYS[1], 'hash')
local buckets = tonumber(redis.call('HGET', KEYS[1], 'buckets') or 1)
if bucket_of(ARGV[2], buckets) ~= tonumber(ARGV[3]) then return { buckets } end
expect(KEYS[3], 'zset')
local due = redis.call('ZSCORE', KEYS[3], ARGV[1])
return { buckets, due and tonumber(due) }
