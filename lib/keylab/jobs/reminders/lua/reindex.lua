-- Update the index with the earliest due time in this bucket. The two keys are <shard>index and
-- <shard><number>, so the bucket's number can be cut from its name.
local function reindex(index, bucket)
  local number = string.sub(bucket, #index - #'index' + 1)
  local first = redis.call('ZRANGE', bucket, '0', '0', 'WITHSCORES')[2]
  if first then redis.call('ZADD', index, first, number) else redis.call('ZREM', index, number) end
end
