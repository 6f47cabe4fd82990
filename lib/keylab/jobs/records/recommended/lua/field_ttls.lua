-- Find out whether this server can expire a field of a HASH. Asking the ACL about a command that
-- the server lacks raises an error, which pcall turns into false.
local field_ttls = true -- fakeredis has these commands, but no ACLs to ask.
if redis.acl_check_cmd then
  field_ttls = pcall(redis.acl_check_cmd, 'HPEXPIRE', KEYS[1], '1', 'FIELDS', '1', '')
end

-- Write a field and set its expiry. HSET clears the field's TTL and cannot be rolled back, so first
-- check that the ACL allows the command that sets the TTL again.
local function set_expiring(id, value, command, time)
  if redis.acl_check_cmd and not redis.acl_check_cmd(command, KEYS[1], time, 'FIELDS', '1', id) then
    return redis.error_reply('NOPERM the ACL of this user denies ' .. command .. ', so nothing was changed')
  end
  redis.call('HSET', KEYS[1], id, value)
  redis.call(command, KEYS[1], time, 'FIELDS', '1', id)
  return 1
end
