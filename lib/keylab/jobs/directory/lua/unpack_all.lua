-- An exhibit: Lua cannot unpack 8,000 values. KEYS: a SET. Reply: how many of its members it has.
return #redis.call('SMISMEMBER', KEYS[1], unpack(redis.call('SMEMBERS', KEYS[1])))
