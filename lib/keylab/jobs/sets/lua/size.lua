-- Return a set's size, or -1 for a key of another type. The client raises the error for that,
-- because a key's name may be binary and so unfit for an error message.
local function size(key)
  local kind = redis.call('TYPE', key).ok
  if kind ~= 'set' and kind ~= 'none' then return -1 end
  return redis.call('SCARD', key)
end
