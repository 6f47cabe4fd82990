-- Run `work`, unless this request has run before. A client that lost the reply sends the request
-- again, and then gets the stored reply. KEYS[1] is the writer's key, and ARGV[1] is the request's
-- number in hex, which rises with each request. `work` returns false if it changed nothing, and
-- then no reply is stored. resends.py explains why a reply is kept for a day.
local function at_most_once(work, milliseconds)
  local last, reply = string.match(redis.call('GET', KEYS[1]) or '0 false', '^(%x+) (.*)$')
  if tonumber(ARGV[1], 16) <= tonumber(last, 16) then return cjson.decode(reply) end
  reply = work()
  if reply then
    redis.call('SET', KEYS[1], ARGV[1] .. ' ' .. cjson.encode(reply), 'PX', milliseconds or 86400000)
  end
  return reply
end
