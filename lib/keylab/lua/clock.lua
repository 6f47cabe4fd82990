-- Return the server's time in Unix milliseconds. The ACL categories that applications are usually
-- given do not include TIME. If it is denied, the time is computed from the expiry of `key`, which
-- must exist. A key that has no TTL is given one for that moment.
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
