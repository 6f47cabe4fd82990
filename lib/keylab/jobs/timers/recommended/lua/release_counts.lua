-- Delete the counts that SQL now has, except those that have had a like since they were read.
-- KEYS: the HASH of counts, the ZSET of idle times. ARGV: pairs of an id and its count as read.
-- include permitted.lua
-- include expect.lua
expect(KEYS[2], 'zset')
local unchanged = {}
for i = 1, #ARGV, 2 do
  local count = read('hash', 'HGET', KEYS[1], ARGV[i]) or ''
  if count == ARGV[i + 1] then unchanged[#unchanged + 1] = ARGV[i] end
end
if #unchanged > 0 then
  redis.call('HDEL', KEYS[1], unpack(unchanged))
  redis.call('ZREM', KEYS[2], unpack(unchanged))
end
