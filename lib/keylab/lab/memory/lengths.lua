-- Every key of the databases in ARGV, as {database, key, length, bytes, when it expires or -1}.
local function length_of(command) return function(key) return redis.call(command, key) end end
local LENGTH = {
  string = length_of('STRLEN'), list = length_of('LLEN'),
  set = length_of('SCARD'), zset = length_of('ZCARD'),
  hash = function(key) -- A field with a TTL of its own is not counted.
    local fields = redis.call('HKEYS', key)
    local length, bytes = #fields, 0
    for _, field in ipairs(fields) do
      local ttl = redis.pcall('HPTTL', key, 'FIELDS', 1, field)
      if not ttl.err and ttl[1] >= 0 then -- It is an error if the server has no such TTLs.
        length = length - 1
      else
        bytes = bytes + redis.call('HSTRLEN', key, field)
      end
    end
    return length + math.floor(bytes / 1000) -- A value can grow too, by more than a counter does.
  end,
  stream = function(key) -- A capped stream swings by a node, so it is counted in nodes of 100.
    local entries = redis.call('XLEN', key)
    for _, group in ipairs(redis.call('XINFO', 'GROUPS', key)) do
      entries = entries + group[4] + group[6] -- its consumers, and its pending entries
    end
    return math.floor(entries / 100)
  end,
}

local found = {}
for _, database in ipairs(ARGV) do
  redis.call('SELECT', database)
  for _, key in ipairs(redis.call('KEYS', '*')) do
    local kind = redis.call('TYPE', key).ok
    local bytes = redis.call('MEMORY', 'USAGE', key, 'SAMPLES', 0) or 0
    local length = LENGTH[kind] and LENGTH[kind](key) or bytes
    if kind == 'string' and length > 1000 then bytes = length end -- Its spare room doubles.
    found[#found + 1] = { tonumber(database), key, length, bytes, redis.call('PEXPIRETIME', key) }
  end
end
return found
