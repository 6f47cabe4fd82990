-- KEYS: the keys of the fields present, then of those absent. ARGV: the TTL or 0, then the values.
local time = redis.call('TIME')
local deadline = time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[1] -- one for all the fields
for i, key in ipairs(KEYS) do
  if not ARGV[i + 1] then redis.call('DEL', key)
  elseif ARGV[1] == '0' then redis.call('SET', key, ARGV[i + 1])
  else redis.call('SET', key, ARGV[i + 1], 'PXAT', deadline) end
end
