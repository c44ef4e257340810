-- Says what a key holds, and changes nothing. It follows key.lua, and needs only a cache's rights.
-- The first argument is the size of the largest value to send.

local function sized(value)
  return #value, #value <= tonumber(ARGV[1]) and value
end

local left = redis.call('PTTL', key)
if kind == 'string' then
  return { kind, left, sized(redis.call('GET', key)) }
elseif kind == 'lease' then
  return { kind, left, holder, score - left }
elseif kind == 'write' then
  return { 'fence', left, #redis.call('ZRANGE', key, '(' .. string.format('%d', now()), '+inf', 'BYSCORE') }
elseif kind == 'hash' then
  local id, value, version, tags, stored_at, fresh_until =
    unpack(redis.call('HMGET', key, 'id', 'value', 'version', 'tags', 'stored_at', 'fresh_until'))
  if id and value and version and tags and tonumber(stored_at) and tonumber(fresh_until) then
    local size, sent = sized(value)
    local fresh_for = fresh_until == '0' and -1 or math.max(fresh_until - now(), 0)
    return { 'record', left, size, sent, version, sent and tags, now() - stored_at, fresh_for, record_lease() and 1 or 0 }
  end
end
return { 'other', left, kind }
