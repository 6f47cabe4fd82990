-- Look at one page of keys, finishing every half-done rehash on the way.
-- ARGV:
--   1. the SCAN cursor
--   2. the length from which a collection counts as long
--   3. 0 unless the keyspace itself is being rehashed
--   4. the database
-- Reply:
--   1. the next cursor
--   2. {encoding, number of keys} for each encoding
--   3. {key, type, length} for each long collection
--   4. the bytes of each compact collection
--   5. the total length of the raw strings, which may have spare room
--   6. {length, checksum of the key} for the longest raw string
--   7. {type, length of the longest} for the sets, hashes and sorted sets that are not compact,
--      where a set of integers has the type 'intset'
local LENGTH = { set = 'SCARD', hash = 'HLEN', zset = 'ZCARD', list = 'LLEN', stream = 'XLEN' }
local UNBOUNDED = { hashtable = true, skiplist = true, quicklist = true, stream = true }
local COMPACT = { listpack = true, listpackex = true, intset = true }
local SPARSE_HYPERLOGLOG = 'HYLL\1'
local LOOK_UP = { set = 'SMISMEMBER', hash = 'HMGET', zset = 'ZMSCORE' }
local absent = {}
for i = 1, 1000 do absent[i] = '' end
local function holds_integers(set)
  for _, member in ipairs(redis.call('SRANDMEMBER', set, 10)) do
    if #member > 19 or not (member == '0' or member:match('^%-?[1-9]%d*$')) then return false end
  end
  return true
end

redis.call('SELECT', ARGV[4])
local page = redis.call('SCAN', ARGV[1], 'COUNT', 5000)
local counts, long, compact, longest, expiring = {}, {}, {}, {}, nil
local strings, top = 0, { 0, 0 }
for _, key in ipairs(page[2]) do
  local encoding = redis.call('OBJECT', 'ENCODING', key)
  if encoding then counts[encoding] = (counts[encoding] or 0) + 1 end
  if COMPACT[encoding] or encoding == 'raw' and redis.call('GETRANGE', key, 0, 4) == SPARSE_HYPERLOGLOG then
    compact[#compact + 1] = redis.call('MEMORY', 'USAGE', key)
  elseif encoding == 'raw' then
    local length = redis.call('STRLEN', key)
    strings = strings + length
    if length > top[1] then top = { length, tonumber(string.sub(redis.sha1hex(key), 1, 4), 16) } end
  elseif UNBOUNDED[encoding] then
    local kind = redis.call('TYPE', key).ok
    local length = redis.call(LENGTH[kind], key)
    -- Each look-up moves one occupied slot of the old table, and under 2/3 are occupied.
    local steps = length < 1000 and length or math.ceil(length * 2 / 3)
    for left = LOOK_UP[kind] and steps or 0, 1, -1000 do
      redis.call(LOOK_UP[kind], key, unpack(absent, 1, math.min(left, 1000)))
    end
    local group = kind == 'set' and holds_integers(key) and 'intset' or kind
    if LOOK_UP[kind] then longest[group] = math.max(length, longest[group] or 0) end
    if length >= tonumber(ARGV[2]) then long[#long + 1] = { key, kind, length } end
  end
  if ARGV[3] ~= '0' and not expiring and redis.call('PEXPIRETIME', key) > 0 then expiring = key end
end
-- Newer servers keep a TTL with its key, so only writes advance a rehash of the table of TTLs.
for _ = 1, expiring and #page[2] or 0 do
  local deadline = redis.call('PEXPIRETIME', expiring)
  if redis.call('PERSIST', expiring) == 1 then redis.call('PEXPIREAT', expiring, deadline) end
end
local function rows(by_name)
  local found = {}
  for name, number in pairs(by_name) do found[#found + 1] = { name, number } end
  return found
end
return { page[1], rows(counts), long, compact, strings, top, rows(longest) }
