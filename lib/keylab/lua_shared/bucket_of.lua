-- Linear hashing on the first 32 bits of an id's SHA-1, as in linear_hashing.py.
local function bucket_of(id, buckets)
  local half = 1
  while half * 2 <= buckets do half = half * 2 end
  local number = tonumber(string.sub(redis.sha1hex(id), 1, 8), 16) % (2 * half)
  return number < buckets and number or number - half
end
