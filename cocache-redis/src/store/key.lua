-- The start of every script: what its first key holds.
--
-- Leases and fences are sorted sets with an expiry, so no value can be mistaken for one:
--   lease:  `lease:<token>`, scored with the lease's whole life in ms
--   fence:  `write:<token>` for each writer, scored with its deadline in ms since the epoch,
--           and `alone`, scored 0, for as long as it is uncontended
-- A record is a hash, whose fields docs/format.md lists.
--
-- At its memory limit Redis refuses a script whose first write needs memory. So evictions and
-- fences begin with a removal and get through, while leases and values are refused.

local key = KEYS[1]
local op, token, ttl = ARGV[1], ARGV[2], ARGV[3]

-- Redis runs a script from its top for each call, definitions included. So the two steps of the usual
-- miss come first: the lease of an empty key, and the fill of a plain entry under that lease.
if op == 'lease' and redis.call('EXISTS', key) == 0 then
  redis.call('ZADD', key, ttl, 'lease:' .. token)
  return redis.call('PEXPIRE', key, ttl)
elseif op == 'fill' and #ARGV == 6 and ttl ~= '0' and ARGV[5] == ''
  and type(redis.pcall('ZSCORE', key, 'lease:' .. token)) == 'string' then
  redis.call('SET', key, ARGV[6], 'PX', ttl)
  return 1
end

-- A larger value is left to a connection on which it holds up no small reply.
local SMALL = 65536

-- The key's string, or false if that is large. Lua copies and hashes all that it is given, and a few
-- megabytes would hold up the server. GETRANGE is an optional right.
local function small_string()
  local head = redis.pcall('GETRANGE', key, 0, SMALL)
  head = type(head) == 'string' and head or redis.call('GET', key)
  return #head <= SMALL and head
end

-- `none`, `string`, `hash`, `lease`, `write`, or the type of something foreign. For a lease or a fence,
-- its holder's token, its score and whether it is uncontended follow.
local function kind_of(name)
  local kind = redis.call('TYPE', name).ok
  if kind == 'zset' then
    local last = redis.call('ZRANGE', name, -2, -1, 'WITHSCORES')
    local marker, found = string.match(last[#last - 1], '^(%l+):(%x+)$')
    if (marker == 'lease' or marker == 'write') and #found == 32 and redis.call('PTTL', name) >= 0 then
      return marker, found, tonumber(last[#last]), last[1] == 'alone'
    end
  end
  return kind
end

local kind, holder, score, alone = kind_of(key)

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Answers a request for a lease, and replaces whatever is neither a lease nor a fence.
local function lease(outcome)
  if kind == 'write' then
    return { 'fenced' }
  elseif kind == 'lease' then
    return { 'held', holder, score - redis.call('PTTL', key) }
  elseif kind ~= 'none' then
    redis.call('DEL', key)
  end
  redis.call('ZADD', key, ttl, 'lease:' .. token)
  redis.call('PEXPIRE', key, ttl)
  return { outcome }
end

-- The token and the age of the lease that a record carries, if it has not expired.
local function record_lease()
  local carried = redis.pcall('HMGET', key, 'lease')[1] or ''
  local held, granted, expires = string.match(carried, '^(%x+) (%d+) (%d+)$')
  if held and #held == 32 and now() < tonumber(expires) then
    return held, now() - granted
  end
end

