-- One user's count, or the idle users' counts.
-- KEYS: the counts, the idle times, version 1's batch and stream.
-- ARGV: an id; or now and the most users.
-- Reply: {ids, their counts or '', how many more counts there are than idle times,
-- 1 if version 1 left a batch open, its stream's id or ''}.
-- include permitted.lua
-- include expect.lua
local users, counts, unlisted = { ARGV[1] }, {}, 0
if ARGV[2] then
  users = read('zset', 'ZRANGE', KEYS[2], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[2])
  unlisted = read('hash', 'HLEN', KEYS[1]) - redis.call('ZCARD', KEYS[2])
end
for i, user in ipairs(users) do counts[i] = read('hash', 'HGET', KEYS[1], user) or '' end
return { users, counts, unlisted, redis.call('EXISTS', KEYS[3]), read('hash', 'HGET', KEYS[4], 'id') or '' }
