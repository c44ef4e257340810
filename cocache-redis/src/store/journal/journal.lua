-- Every step on one stream of a journal. docs/format.md lists the keys and their fields.
--
-- At its memory limit Redis refuses a script whose first write needs memory. So the steps that empty
-- a stream begin with a removal and get through, while appends are refused.

local stream, meta, dead = KEYS[1], KEYS[2], KEYS[3]
local op, server, streams = ARGV[1], ARGV[2], ARGV[3]

-- How many entries the start of a counter goes through in one step.
local SCANNED = 1000

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local known = redis.call('HMGET', meta, 'server', 'streams', 'epoch', 'id', 'generation', 'acknowledged')
local epoch, id, generation = known[3] or '0', tonumber(known[4] or 0), known[5] or '0'
local acknowledged = known[6] or '0-0'

local function text(number)
  return string.format('%.0f', number)
end

local function is_before(first, second)
  local first_epoch, first_id = string.match(first, '(%d+)-(%d+)')
  local second_epoch, second_id = string.match(second, '(%d+)-(%d+)')
  if first_epoch ~= second_epoch then
    return tonumber(first_epoch) < tonumber(second_epoch)
  end
  return tonumber(first_id) < tonumber(second_id)
end

-- Epochs, ids and generations follow the clock, so that none comes back after data was lost.
local function after(number)
  return text(math.max(tonumber(number) + 1, now))
end

local function next_generation()
  generation = after(generation)
  redis.call('HSET', meta, 'generation', generation)
end

-- Another server may lack the end of the stream, and increments that its counters should have.
local function check_server()
  if known[1] ~= server then
    epoch = after(epoch)
    redis.call('HSET', meta, 'server', server, 'streams', streams, 'epoch', epoch)
    next_generation()
  end
end

-- An id is twice the time in microseconds, and so even.
local function next_position()
  id = math.max(id + 2, now * 2)
  return epoch .. '-' .. text(id)
end

local function total(counter)
  local fields = redis.call('HMGET', counter, 'generation', 'total')
  return fields[1] == generation and fields[2]
end

-- The new total, or nothing on overflow. Lua's numbers are not exact past 2^53, so those are read as text.
local function add(counter, amount)
  local sum = redis.pcall('HINCRBY', counter, 'total', amount)
  if type(sum) == 'number' then
    return math.abs(sum) < 2 ^ 53 and sum or redis.call('HGET', counter, 'total')
  end
end

-- ARGV has the limit, and then for each entry its update, version, counter's key and amount.
local function append()
  local room, answers, counters = ARGV[4] - redis.call('XLEN', stream), {}, 3
  -- A first write that needs memory.
  redis.call('HSET', meta, 'id', text(id))
  for at = 5, #ARGV, 4 do
    local answer, amount = 'stored', ARGV[at + 3]
    if amount ~= '' then
      counters = counters + 1
    end
    if room <= 0 then
      answer = 'full'
    elseif amount == '' then
      redis.call('XADD', stream, next_position(), 'u', ARGV[at], 'v', ARGV[at + 1])
      room = room - 1
    elseif not total(KEYS[counters]) then
      answer = 'cold'
    else
      answer = add(KEYS[counters], amount) or 'overflow'
      if answer ~= 'overflow' then
        local added = redis.pcall('XADD', stream, next_position(), 'u', ARGV[at], 'v', ARGV[at + 1], 'k', ARGV[at + 2], 'n', amount)
        if type(added) == 'table' then
          redis.call('DEL', KEYS[counters])
          return added
        end
        room = room - 1
      end
    end
    answers[#answers + 1] = answer
  end
  redis.call('HSET', meta, 'id', text(id))
  return answers
end

local function start_counter(counter, key, seen_generation, start, position, ttl)
  if total(counter) or seen_generation ~= generation then
    return total(counter) and { 'total', total(counter) } or { 'cold', generation }
  elseif is_before(position, acknowledged) then
    return { 'trimmed', acknowledged }
  end
  local entries = redis.call('XRANGE', stream, '(' .. position, '+', 'COUNT', SCANNED)
  -- It stays cold until it has its generation.
  redis.call('HSET', counter, 'generation', '', 'total', start)
  redis.call('PEXPIRE', counter, ttl)
  for _, entry in ipairs(entries) do
    local fields = entry[2]
    if fields[6] == key and type(redis.pcall('HINCRBY', counter, 'total', fields[8])) == 'table' then
      return { 'overflow' }
    end
  end
  local sum = redis.call('HGET', counter, 'total')
  if #entries == SCANNED then
    return { 'partial', sum, entries[SCANNED][1] }
  end
  redis.call('HSET', counter, 'generation', generation)
  return { 'total', sum }
end

if (op == 'append' or op == 'state') and known[2] and known[2] ~= streams then
  return { 'streams', known[2] }

elseif op == 'append' then
  check_server()
  return { 'appended', append() }

elseif op == 'state' then
  local oldest = redis.call('XRANGE', stream, '-', '+', 'COUNT', 1)[1]
  local newest = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
  return { 'state', text(redis.call('XLEN', stream)), text(redis.call('XLEN', dead)), text(now),
    newest and newest[1] or '0-0', oldest and oldest[1] }

-- A lease of 0 ms is a release.
elseif op == 'lease' then
  local token, ttl, lease = ARGV[4], tonumber(ARGV[5]), redis.call('HMGET', meta, 'holder', 'until')
  if lease[1] and lease[1] ~= token and tonumber(lease[2]) > now then
    return { 'no' }
  end
  redis.call('HDEL', meta, 'holder', 'until')
  if ttl > 0 then
    redis.call('HSET', meta, 'holder', token, 'until', text(now + ttl * 1000))
  end

-- ARGV has the position, the first id that may stay, the entry that is skipped if any, and the reason.
elseif op == 'acknowledge' then
  redis.call('HDEL', meta, '')
  local skipped = ARGV[6] ~= '' and redis.call('XRANGE', stream, ARGV[6], ARGV[6])[1]
  if skipped then
    table.insert(skipped[2], 'r')
    table.insert(skipped[2], ARGV[7])
    redis.call('XADD', dead, skipped[1], unpack(skipped[2]))
    next_generation()
  end
  redis.call('XTRIM', stream, 'MINID', ARGV[5])
  if is_before(acknowledged, ARGV[4]) then
    redis.call('HSET', meta, 'acknowledged', ARGV[4])
  end

elseif op == 'replay' then
  local letter = redis.call('XRANGE', dead, ARGV[4], ARGV[4])[1]
  if not letter then
    return { 'no' }
  end
  check_server()
  redis.call('XADD', stream, next_position(), unpack(letter[2], 1, #letter[2] - 2))
  redis.call('HSET', meta, 'id', text(id))
  redis.call('XDEL', dead, ARGV[4])
  next_generation()

elseif op == 'discard' then
  return { redis.call('XDEL', dead, ARGV[4]) == 1 and 'yes' or 'no' }

elseif op == 'counter' then
  check_server()
  return total(KEYS[4]) and { 'total', total(KEYS[4]) } or { 'cold', generation }

elseif op == 'start' then
  check_server()
  return start_counter(KEYS[4], unpack(ARGV, 4))
end
return { 'yes' }
