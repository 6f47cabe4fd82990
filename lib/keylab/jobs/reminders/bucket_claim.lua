-- Claim due users from the given buckets, in their order.
-- KEYS: the receipt, the index, then buckets. ARGV: now, the new due time, the limit (at most 1,000).
-- Reply: the ids claimed.
-- Calls are most of the cost, so a bucket is read once and written once, and the index at the end.
-- include expect.lua
-- include once.lua
return once(KEYS[1], function()
  local now, due, limit = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
  local claimed, homes, index, number_from = {}, {}, {}, #KEYS[2] - #'index' + 1
  expect(KEYS[2], 'zset')
  for i = 3, #KEYS do
    local bucket = KEYS[i]
    local front = read('zset', 'ZRANGE', bucket, '0', '1', 'WITHSCORES')
    if front[4] and tonumber(front[4]) <= now then -- more than one is due
      front = redis.call('ZRANGE', bucket, '0', limit - #claimed, 'WITHSCORES')
    end
    local at = 1
    while front[at] and tonumber(front[at + 1]) <= now and #claimed < limit do
      claimed[#claimed + 1], homes[#claimed + 1] = front[at], bucket
      at = at + 2
    end
    local first = front[at + 1]
    if at > 1 and (not first or tonumber(due) < tonumber(first)) then first = due end
    local number = string.sub(bucket, number_from)
    if first then
      index[#index + 1], index[#index + 2] = first, number
    else
      redis.call('ZREM', KEYS[2], number) -- or a bucket that was deleted by hand stays due for ever
    end
    if #claimed == limit then break end
  end
  for i, user in ipairs(claimed) do redis.call('ZADD', homes[i], due, user) end
  if #index > 0 then redis.call('ZADD', KEYS[2], unpack(index)) end
  return claimed
end)
