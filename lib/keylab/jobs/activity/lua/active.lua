-- Read one page of logins. A page is extended to the end of its last millisecond, and a user's
-- login time only ever rises, so paging by time misses no one.
-- KEYS: the ZSET of logins. ARGV: the time to start after, the page size.
-- Reply: {the time for the next page to start after, or nil; the ids, which may repeat}.
-- include permitted.lua
local users = redis.call('ZRANGE', KEYS[1], '(' .. ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2])
if #users < tonumber(ARGV[2]) then return { false, users } end
local last = redis.call('ZSCORE', KEYS[1], users[#users])
for _, user in ipairs(redis.call('ZRANGE', KEYS[1], last, last, 'BYSCORE')) do
  users[#users + 1] = user
end
return { tonumber(last), users }
