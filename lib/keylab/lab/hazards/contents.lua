-- Every key of every database, as {database, key, 1 if it has a TTL, contents}.
-- ARGV: 1 to read the contents, and then the databases.
local function sorted(values)
  table.sort(values)
  return values
end
local READ = {
  string = function(key) return redis.call('GET', key) end,
  list = function(key) return redis.call('LRANGE', key, 0, -1) end,
  set = function(key) return sorted(redis.call('SMEMBERS', key)) end,
  zset = function(key) return redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') end,
  hash = function(key)
    local pairs = {}
    for _, field in ipairs(sorted(redis.call('HKEYS', key))) do
      pairs[#pairs + 1] = field .. '=' .. redis.call('HGET', key, field)
    end
    return pairs
  end,
  stream = function(key) -- Its ids are times, and are left out.
    local parts = {}
    for _, entry in ipairs(redis.call('XRANGE', key, '-', '+')) do parts[#parts + 1] = entry[2] end
    for _, group in ipairs(redis.call('XINFO', 'GROUPS', key)) do
      parts[#parts + 1] = group[6] .. ' pending for ' .. group[2]
    end
    return parts
  end,
}
local function dump(key) return redis.call('DUMP', key) end

local found = {}
for at = 2, #ARGV do
  redis.call('SELECT', ARGV[at])
  for _, key in ipairs(sorted(redis.call('KEYS', '*'))) do
    local contents = ARGV[1] == '1' and (READ[redis.call('TYPE', key).ok] or dump)(key) or ''
    found[#found + 1] = { tonumber(ARGV[at]), key, redis.call('PTTL', key) > 0 and 1 or 0, contents }
  end
end
return found
