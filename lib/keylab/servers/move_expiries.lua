-- Give each key and hash field the TTL that it had at the Unix time ARGV[1], in milliseconds.
-- This runs while an append-only file is loaded, when nothing expires. The writes are protected
-- calls, since a time too far off for a Lua number is refused, and may stay as it is.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local shift = now - ARGV[1]
local LONG_IDLE = 600 -- seconds

local function move_fields(key)
  for _, field in ipairs(redis.call('HKEYS', key)) do
    local expiry = redis.call('HPEXPIRETIME', key, 'FIELDS', 1, field)[1]
    if expiry == -2 then expiry = now end -- Redis hides a past time, so take the latest
    if expiry > 0 then redis.pcall('HPEXPIREAT', key, expiry + shift, 'FIELDS', 1, field) end
  end
end

local function move(key, any_field_expires)
  local expiry = redis.call('PEXPIRETIME', key)
  local is_hash = any_field_expires and redis.call('TYPE', key).ok == 'hash'
  if expiry < 0 and not is_hash then return end
  local idle = tonumber(redis.pcall('OBJECT', 'IDLETIME', key)) or 0 -- an LFU policy has none
  if is_hash then move_fields(key) end
  if expiry > 0 then redis.pcall('PEXPIREAT', key, expiry + shift) end
  if idle > LONG_IDLE then -- those calls have reset it, and only RESTORE can set it
    local at, value = expiry > 0 and expiry + shift or 0, redis.call('DUMP', key)
    redis.pcall('RESTORE', key, at, value, 'REPLACE', 'ABSTTL', 'IDLETIME', idle)
  end
end

for db, counts in redis.call('INFO', 'keyspace'):gmatch('db(%d+):(%S+)') do
  local any_field_expires = counts:find('subexpiry=[1-9]') or counts:find('volatile_items=[1-9]')
  if any_field_expires or counts:find('expires=[1-9]') then
    redis.call('SELECT', db)
    local cursor = '0'
    repeat
      local page = redis.call('SCAN', cursor, 'COUNT', 1000)
      cursor = page[1]
      for _, key in ipairs(page[2]) do move(key, any_field_expires) end
    until cursor == '0'
  end
end
