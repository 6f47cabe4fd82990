-- Run `work` unless this writer (KEYS[1]) has already sent this request (ARGV[1], a rising number
-- in hex). A client that lost the reply sends the request again, and gets the first reply.
-- `work` returns false if it changed nothing. See resends.py for why a day is long enough.
local function at_most_once(work, milliseconds)
  local last, reply = string.match(redis.call('GET', KEYS[1]) or '0 false', '^(%x+) (.*)$')
  if tonumber(ARGV[1], 16) <= tonumber(last, 16) then return cjson.decode(reply) end
  reply = work()
  if reply then
    redis.call('SET', KEYS[1], ARGV[1] .. ' ' .. cjson.encode(reply), 'PX', milliseconds or 86400000)
  end
  return reply
end
