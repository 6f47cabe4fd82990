-- Add, replace or delete a person, and keep the index in step.
-- KEYS: the writer, the person's HASH, the SET of their old job, the SET of their new one.
-- ARGV: the request's number, the code, the old job as guessed; then fields and values, or none.
-- Reply: 1 if the person was there, else 0; or, with nothing done, the old job if it is another.
-- include expect.lua
-- include stamped.lua
return stamped(function()
  local person, old_index, new_index, code = KEYS[2], KEYS[3], KEYS[4], ARGV[2]
  expect(person, 'hash')
  local old_job = redis.call('HGET', person, 'job')
  if old_job and old_job ~= ARGV[3] then return old_job end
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
  return old_job and 1 or 0
end) or 0
