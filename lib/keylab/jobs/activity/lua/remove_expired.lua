local function remove_expired(logins, cutoff, most)
  local expired = math.min(redis.call('ZCOUNT', logins, '-inf', cutoff), most)
  if expired == 0 then return 0 end
  return redis.call('ZREMRANGEBYRANK', logins, 0, expired - 1)
end
