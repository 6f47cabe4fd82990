-- Redis does not roll a script back, so ask first whether the ACL allows each of its commands.
-- keylab.lua.Script fills in their names and numbers of arguments. fakeredis has no ACLs to ask.
if redis.acl_check_cmd then
  local keys = { KEYS[1], KEYS[1], KEYS[1] }
  for command, arguments in pairs({ __COMMANDS__ }) do
    if not redis.acl_check_cmd(command, unpack(keys, 1, arguments)) then
      return redis.error_reply('NOPERM the ACL of this user denies ' .. command .. ', so nothing was changed')
    end
  end
end
