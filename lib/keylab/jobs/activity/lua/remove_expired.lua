local function remove_expired(logins, cutoff, most)
  local expired = math.min(redis.call('ZCOUNT', logins, '-inf', cutoff), most)
  return expired > 0 and redis.call('ZREMRANGEBYRANK', logins, 0, expired - 1) or 0
end
