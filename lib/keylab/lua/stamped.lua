-- Run `work` unless this writer (KEYS[1]) has already sent this number (ARGV[1]); then repeat the
-- reply, a whole number. redis-py's default retries end within two minutes.
local function stamped(work)
  local last, reply = string.match(redis.call('GET', KEYS[1]) or '0 0', '(%d+) (%d+)')
  if tonumber(ARGV[1]) <= tonumber(last) then return tonumber(reply) end
  reply = work()
  if type(reply) == 'number' then
    redis.call('SET', KEYS[1], ARGV[1] .. ' ' .. string.format('%.0f', reply), 'EX', 300)
  end
  return reply
end
