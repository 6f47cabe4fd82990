-- Find a hash's bucket by linear hashing. This must match bucket_of in recommended.py.
local function bucket_of(hashed, buckets)
  local half = 1
  while half * 2 <= buckets do half = half * 2 end
  local number = hashed % (2 * half)
  return number < buckets and number or number - half
end
