-- Look at one page of keys, finishing every half-done rehash on the way.
-- ARGV: the cursor; the length from which a collection is worth naming; 0 unless the keyspace is rehashing;
-- the database.
-- Reply: the next cursor; {encoding, count} for each; {key, type, length} of the long collections;
-- the bytes of each compact collection; the length of each string that may have spare room.
local LENGTH = { set = 'SCARD', hash = 'HLEN', zset = 'ZCARD', list = 'LLEN', stream = 'XLEN' }
local UNBOUNDED = { hashtable = true, skiplist = true, quicklist = true, stream = true }
local COMPACT = { listpack = true, listpackex = true, intset = true }
local SPARSE_HYPERLOGLOG = 'HYLL\1'
local LOOK_UP = { set = 'SMISMEMBER', hash = 'HMGET', zset = 'ZMSCORE' }
local absent = {}
for i = 1, 1000 do absent[i] = '' end

redis.call('SELECT', ARGV[4])
local page = redis.call('SCAN', ARGV[1], 'COUNT', 5000)
local counts, long, compact, strings, expiring = {}, {}, {}, {}, nil
for _, key in ipairs(page[2]) do
  local encoding = redis.call('OBJECT', 'ENCODING', key)
  if encoding then counts[encoding] = (counts[encoding] or 0) + 1 end
  if COMPACT[encoding] or encoding == 'raw' and redis.call('GETRANGE', key, 0, 4) == SPARSE_HYPERLOGLOG then
    compact[#compact + 1] = redis.call('MEMORY', 'USAGE', key)
  elseif encoding == 'raw' then
    strings[#strings + 1] = redis.call('STRLEN', key)
  elseif UNBOUNDED[encoding] then
    local kind = redis.call('TYPE', key).ok
    local length = redis.call(LENGTH[kind], key)
    -- Each look-up moves one occupied slot of the old table, and under 2/3 are occupied.
    local steps = length < 1000 and length or math.ceil(length * 2 / 3)
    for left = LOOK_UP[kind] and steps or 0, 1, -1000 do
      redis.call(LOOK_UP[kind], key, unpack(absent, 1, math.min(left, 1000)))
    end
    if length >= tonumber(ARGV[2]) then long[#long + 1] = { key, kind, length } end
  end
  if ARGV[3] ~= '0' and not expiring and redis.call('PEXPIRETIME', key) > 0 then expiring = key end
end
-- Newer servers keep a TTL with its key, so only writes move the table of TTLs on.
for _ = 1, expiring and #page[2] or 0 do
  local deadline = redis.call('PEXPIRETIME', expiring)
  if redis.call('PERSIST', expiring) == 1 then redis.call('PEXPIREAT', expiring, deadline) end
end
local tally = {}
for encoding, count in pairs(counts) do tally[#tally + 1] = { encoding, count } end
return { page[1], tally, long, compact, strings }
