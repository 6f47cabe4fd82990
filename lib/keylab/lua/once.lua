-- Run `work` at most once per receipt key. A client that lost the reply sends the request again,
-- and gets the first reply: a list of strings. redis-py's default retries end within two minutes.
local function once(receipt, work, milliseconds)
  local reply = redis.call('LRANGE', receipt, 0, -1)
  if #reply == 0 then
    reply = work()
    if #reply > 0 then
      redis.call('RPUSH', receipt, unpack(reply))
      redis.call('PEXPIRE', receipt, milliseconds or 300000)
    end
  end
  return reply
end
