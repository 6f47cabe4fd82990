-- Claim due users from the given buckets, in their order.
-- KEYS: the receipt, the index, then buckets. ARGV: now, the new due time, the limit (at most 1,000).
-- Reply: the ids claimed.
-- include expect.lua
-- include once.lua
-- include reindex.lua
return once(KEYS[1], function()
  local found, left = {}, tonumber(ARGV[3])
  for i = 3, #KEYS do
    local users = read('zset', 'ZRANGE', KEYS[i], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', '0', left)
    found[i - 2], left = users, left - #users
    if left == 0 then break end
  end
  local claimed = {}
  for i, users in ipairs(found) do
    for _, user in ipairs(users) do
      redis.call('ZADD', KEYS[i + 2], ARGV[2], user)
      claimed[#claimed + 1] = user
    end
    reindex(KEYS[2], KEYS[i + 2])
  end
  return claimed
end)
