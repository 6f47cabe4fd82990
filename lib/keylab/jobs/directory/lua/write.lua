-- Add, replace or delete a person, and keep the index in step.
-- KEYS: the writer, the person's HASH, the SET of their old job, the SET of their new one.
-- ARGV: the request's number, the code, the client's guess at the old job, then fields and values.
--   With no fields, the person is deleted.
-- Reply: 1 if the person existed, else 0. If the guess was wrong, nothing is changed and the reply
--   is the real old job.
-- include permitted.lua
-- include expect.lua
-- include at_most_once.lua
local person, old_index, new_index, code = KEYS[2], KEYS[3], KEYS[4], ARGV[2]
local instead = 0 -- the reply if nothing is done
return at_most_once(function()
  local old_job = read('hash', 'HGET', person, 'job')
  if old_job and old_job ~= ARGV[3] then
    instead = old_job
    return false
  end
  if old_job then expect(old_index, 'set') end
  if #ARGV > 3 then
    expect(new_index, 'set')
    redis.call('HSET', person, unpack(ARGV, 4))
    if old_job and old_index ~= new_index then redis.call('SREM', old_index, code) end
    redis.call('SADD', new_index, code)
  elseif old_job then
    redis.call('DEL', person)
    redis.call('SREM', old_index, code)
  else
    return false
  end
  if old_job then return 1 else return 0 end
end) or instead
