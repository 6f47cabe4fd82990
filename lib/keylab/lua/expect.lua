-- Redis does not roll a script back, so check every key's type before the first write.
local function expect(key, wanted)
  local found = redis.call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then
    error("WRONGTYPE key '" .. key .. "' holds a " .. found .. ', not a ' .. wanted, 0)
  end
end

-- Run a read command, and check the key's type only if it fails. In a loop that saves a TYPE call
-- for each key.
local function read(wanted, command, key, ...)
  local reply = redis.pcall(command, key, ...)
  if type(reply) == 'table' and reply.err then
    expect(key, wanted)
    error(reply.err, 0)
  end
  return reply
end
