-- Make the index say when this bucket's first user is due. The keys are <shard>index, <shard><number>.
local function reindex(index, bucket)
  local number = string.sub(bucket, #index - #'index' + 1)
  local first = redis.call('ZRANGE', bucket, '0', '0', 'WITHSCORES')[2]
  if first then redis.call('ZADD', index, first, number) else redis.call('ZREM', index, number) end
end
