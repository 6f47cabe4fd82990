-- KEYS: the counts, the idle times, the batch, the stream. ARGV: the id.
-- Reply: the user's count, their count in the open batch, the stream's id, its last batch's number.
-- include expect.lua
for _, i in ipairs({ 1, 3, 4 }) do expect(KEYS[i], 'hash') end
local stream = redis.call('HMGET', KEYS[4], 'id', 'batch')
local function count(key) return tonumber(redis.call('HGET', key, ARGV[1]) or 0) end
return { count(KEYS[1]), count(KEYS[3]), stream[1], stream[2] }
