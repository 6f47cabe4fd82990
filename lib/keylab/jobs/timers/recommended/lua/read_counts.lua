-- Read one user's count, or the counts of the idle users.
-- KEYS: the HASH of counts, the ZSET of idle times, and version 1's batch and stream keys.
-- ARGV: one id; or the present time and the most users to read.
-- Reply: {the ids; their counts, or '' for none; how many counts lack an idle time; 1 if version 1
--   left a batch unfinished, else 0; the id of version 1's stream, or ''}.
-- include permitted.lua
-- include expect.lua
local users, counts, unlisted = { ARGV[1] }, {}, 0
if ARGV[2] then
  users = read('zset', 'ZRANGE', KEYS[2], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[2])
  unlisted = read('hash', 'HLEN', KEYS[1]) - redis.call('ZCARD', KEYS[2])
end
for i, user in ipairs(users) do counts[i] = read('hash', 'HGET', KEYS[1], user) or '' end
return { users, counts, unlisted, redis.call('EXISTS', KEYS[3]), read('hash', 'HGET', KEYS[4], 'id') or '' }
