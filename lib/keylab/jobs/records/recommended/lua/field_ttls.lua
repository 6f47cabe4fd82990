-- Whether a field of a HASH can expire here. Asking the ACL about an unknown command raises.
local field_ttls = true -- fakeredis has the commands, and no ACLs
if redis.acl_check_cmd then
  field_ttls = pcall(redis.acl_check_cmd, 'HPEXPIRE', KEYS[1], '1', 'FIELDS', '1', '')
end

-- Redis does not roll a script back, so ask the ACL before the HSET, which clears the field's TTL.
local function set_expiring(id, value, command, time)
  if redis.acl_check_cmd and not redis.acl_check_cmd(command, KEYS[1], time, 'FIELDS', '1', id) then
    return redis.error_reply('NOPERM the ACL of this user denies ' .. command .. ', so nothing was changed')
  end
  redis.call('HSET', KEYS[1], id, value)
  redis.call(command, KEYS[1], time, 'FIELDS', '1', id)
  return 1
end
