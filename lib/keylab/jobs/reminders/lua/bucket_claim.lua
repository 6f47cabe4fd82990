-- Claim due users from the given buckets, in their order.
-- KEYS: the receipt, the index, then buckets. ARGV: now, the new due time, the limit (at most 1,000).
-- Reply: the ids claimed.
-- Numbers go to Redis as text: it is slow to format a Lua number.
-- include expect.lua
-- include once.lua
return once(KEYS[1], function()
  local found, count, limit = {}, 0, tonumber(ARGV[3])
  expect(KEYS[2], 'zset')
  for i = 3, #KEYS do
    local users = read('zset', 'ZRANGE', KEYS[i], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', '0', ARGV[3])
    found[i - 2], count = users, count + #users
    if count >= limit then break end
  end
  local claimed, index = {}, {}
  for i, users in ipairs(found) do
    local bucket = KEYS[i + 2]
    for at = 1, math.min(#users, limit - #claimed) do
      redis.call('ZADD', bucket, ARGV[2], users[at])
      claimed[#claimed + 1] = users[at]
    end
    -- As reindex.lua does, but with one ZADD for all.
    local number = string.sub(bucket, #KEYS[2] - #'index' + 1)
    local first = redis.call('ZRANGE', bucket, '0', '0', 'WITHSCORES')[2]
    if first then
      index[#index + 1] = first
      index[#index + 1] = number
    else
      redis.call('ZREM', KEYS[2], number)
    end
  end
  if #index > 0 then redis.call('ZADD', KEYS[2], unpack(index)) end
  return claimed
end)
