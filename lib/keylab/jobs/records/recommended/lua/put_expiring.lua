-- Put a record in a bucket, with a TTL of its own.
-- KEYS: the bucket.
-- ARGV: the id, the value, the TTL. With no ARGV, it only checks that the server can expire a
--   field.
-- Reply: 1, or 0 if the server cannot expire a field.
-- include permitted.lua
-- include field_ttls.lua
if not field_ttls then return 0 end
if #ARGV == 0 then return 1 end
return set_expiring(ARGV[1], ARGV[2], 'HPEXPIRE', ARGV[3])
