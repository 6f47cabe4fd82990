-- Move every TTL, of a key or of a hash field, by ARGV[1] milliseconds. What is then due expires.
local shift = tonumber(ARGV[1])
for database in redis.call('INFO', 'keyspace'):gmatch('db(%d+):') do
  redis.call('SELECT', database)
  for _, key in ipairs(redis.call('KEYS', '*')) do
    for _, field in ipairs(redis.call('TYPE', key).ok == 'hash' and redis.call('HKEYS', key) or {}) do
      local due = redis.pcall('HPEXPIRETIME', key, 'FIELDS', 1, field)
      if due.err then break end -- The server has no such TTLs.
      if due[1] > 0 then redis.call('HPEXPIREAT', key, due[1] + shift, 'FIELDS', 1, field) end
    end
    local due = redis.call('PEXPIRETIME', key)
    if due > 0 then redis.call('PEXPIREAT', key, due + shift) end
  end
end
