-- Redis does not roll a script back, so first check that the ACL allows every command in it.
-- keylab.lua.Script fills in the commands and their argument counts. fakeredis has no ACLs.
if redis.acl_check_cmd then
  local keys = { KEYS[1], KEYS[1], KEYS[1] }
  for command, arguments in pairs({ __COMMANDS__ }) do
    if not redis.acl_check_cmd(command, unpack(keys, 1, arguments)) then
      return redis.error_reply('NOPERM the ACL of this user denies ' .. command .. ', so nothing was changed')
    end
  end
end
