-- Redis does not roll a script back, so check every key's type before the first write.
local function expect(key, wanted)
  local found = redis.call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then
    error("WRONGTYPE key '" .. key .. "' holds a " .. found .. ', not a ' .. wanted, 0)
  end
end
