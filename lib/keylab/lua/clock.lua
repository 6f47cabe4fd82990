-- The server's time in Unix milliseconds. TIME is in none of the ACL categories that applications
-- are usually given. Without it, the time is read off a TTL that `key`, which exists, has briefly.
local function now_ms(key)
  if not redis.acl_check_cmd or redis.acl_check_cmd('TIME') then
    local time = redis.pcall('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
  end
  local lent = redis.call('PEXPIRE', key, 86400000, 'NX') == 1
  local now = redis.call('PEXPIRETIME', key) - redis.call('PTTL', key)
  if lent then redis.call('PERSIST', key) end
  return now
end
