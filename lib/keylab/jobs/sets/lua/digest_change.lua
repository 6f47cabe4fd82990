-- Add or remove members, and keep the digest: four 32-bit sums over the members' SHA-1.
-- KEYS: the set, its digest. ARGV: SADD or SREM, then the members.
local sums, sign = {}, ARGV[1] == 'SADD' and 1 or -1
for sum in string.gmatch(redis.call('GET', KEYS[2]) or '0 0 0 0', '%d+') do sums[#sums + 1] = tonumber(sum) end
for i = 2, #ARGV do
  if redis.call(ARGV[1], KEYS[1], ARGV[i]) == 1 then
    local hash = redis.sha1hex(ARGV[i])
    for lane = 1, 4 do
      sums[lane] = (sums[lane] + sign * tonumber(string.sub(hash, 8 * lane - 7, 8 * lane), 16)) % 2 ^ 32
    end
  end
end
if redis.call('EXISTS', KEYS[1]) == 1 then
  redis.call('SET', KEYS[2], table.concat(sums, ' '))
else
  redis.call('DEL', KEYS[2])
end
