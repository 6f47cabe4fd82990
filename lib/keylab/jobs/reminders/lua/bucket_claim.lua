-- Claim due users from the given buckets, taking the buckets in order.
-- KEYS: the writer, the index, then the buckets.
-- ARGV: the request's number, now, the new due time, the limit (at most 1,000).
-- Reply: the ids claimed.
-- Numbers are passed to Redis as strings, because formatting a Lua number is slow.
-- include permitted.lua
-- include expect.lua
-- include at_most_once.lua
return at_most_once(function()
  local found, count, limit = {}, 0, tonumber(ARGV[4])
  expect(KEYS[2], 'zset')
  for i = 3, #KEYS do
    local users = read('zset', 'ZRANGE', KEYS[i], '-inf', ARGV[2], 'BYSCORE', 'LIMIT', '0', ARGV[4])
    found[i - 2], count = users, count + #users
    if count >= limit then break end
  end
  local claimed, index, emptied = {}, {}, {}
  for i, users in ipairs(found) do
    local bucket = KEYS[i + 2]
    for at = 1, math.min(#users, limit - #claimed) do
      redis.call('ZADD', bucket, ARGV[3], users[at])
      claimed[#claimed + 1] = users[at]
    end
    -- Update the index as reindex.lua does, but with one ZADD for all the buckets.
    local number = string.sub(bucket, #KEYS[2] - #'index' + 1)
    local first = redis.call('ZRANGE', bucket, '0', '0', 'WITHSCORES')[2]
    if first then
      index[#index + 1] = first
      index[#index + 1] = number
    else
      emptied[#emptied + 1] = number
    end
  end
  if #index > 0 then redis.call('ZADD', KEYS[2], unpack(index)) end
  if #emptied > 0 then redis.call('ZREM', KEYS[2], unpack(emptied)) end
  return #claimed > 0 and claimed
end) or {}
