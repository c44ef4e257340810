-- One cache's intents. The times are Redis's own, in ms since the epoch.

local key, op, ttl, member = KEYS[1], ARGV[1], ARGV[3], ARGV[6]

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if op == 'lapsed' then
  return redis.call('ZRANGE', key, '-inf', now, 'BYSCORE')
end
-- A first write that needs no memory, so that a full server takes the intent as it takes a fence.
redis.call('ZREM', key, member)
if op == 'put' then
  redis.call('ZADD', key, now + ttl, member)
end
return {}
