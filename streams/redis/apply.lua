-- Applies one set of changes and moves the watermark, or does nothing if the watermark is not where the
-- caller left it. `table.py` describes the watermark's fields.
-- KEYS: the watermark, the packed rows. ARGV: old and new position, the rows' prefix, the changes as JSON, a new
-- generation, and as JSON the cells of the packed rows that are to change.
-- Returns 1 if done, 0 if the table has moved, or the names of packed rows whose cells it needs.
local watermark = KEYS[1]
local position, begun, packed = unpack(redis.call('HMGET', watermark, 'position', 'begun', 'packed'))
if (position or '0') ~= ARGV[1] or (begun or '0') ~= ARGV[1] then return 0 end
local prefix, changes, unpacked = ARGV[3], cjson.decode(ARGV[4]), cjson.decode(ARGV[6])

if packed then
  local needed = {}
  for _, rows in ipairs({changes.add, changes.put, changes.keep}) do
    for row in pairs(rows) do
      local is_open = unpacked[row] or redis.call('HEXISTS', watermark, 'row:' .. row) == 1
      if not is_open and redis.call('HEXISTS', KEYS[2], row) == 1 then needed[#needed + 1] = row end
    end
  end
  if #needed > 0 then return needed end
end

-- Lua's own comparison follows the server's locale.
local function before(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = a:byte(i), b:byte(i)
    if x ~= y then return x < y end
  end
  return #a < #b
end

-- A cell's share of its row's checksum. Sums of 48 bits are exact in Lua's floats.
local function share(cell, value)
  return value and tonumber(redis.sha1hex(cell .. '\0' .. value):sub(1, 12), 16) or 0
end

local checksums = {}

-- Returns the row's key. A row with no checksum was left by a table that has been discarded.
local function open(row)
  if not checksums[row] then
    local checksum = redis.call('HGET', watermark, 'row:' .. row)
    if not checksum then redis.call('DEL', prefix .. row) end
    checksums[row] = tonumber(checksum or 0)
  end
  return prefix .. row
end

local function replaced(row, cell, old, new)
  checksums[row] = (checksums[row] - share(cell, old) + share(cell, new)) % 2 ^ 48
end

local function put(row, key, cell, value)
  local old = redis.call('HGET', key, cell)
  if old == value then return end
  if value then redis.call('HSET', key, cell, value) else redis.call('HDEL', key, cell) end
  replaced(row, cell, old, value)
end

-- The first write: a full Redis refuses a script only before it has written anything.
redis.call('HINCRBY', watermark, 'begun', string.format('%.0f', ARGV[2] - ARGV[1]))
redis.call('HSETNX', watermark, 'generation', ARGV[5])
for row, cells in pairs(unpacked) do
  local key = open(row)
  for cell, value in pairs(cells) do put(row, key, cell, value) end
end
for _, row in ipairs(changes.drop) do
  redis.call('DEL', prefix .. row)
  checksums[row] = 0
end
for row, cells in pairs(changes.add) do
  local key = open(row)
  for cell, amount in pairs(cells) do
    local old = redis.call('HGET', key, cell)
    redis.call('HINCRBY', key, cell, amount)
    replaced(row, cell, old, redis.call('HGET', key, cell))
  end
end
for row, cells in pairs(changes.put) do
  local key = open(row)
  for cell, value in pairs(cells) do put(row, key, cell, value ~= cjson.null and value) end
end
for row, size in pairs(changes.keep) do
  local key = open(row)
  if redis.call('HLEN', key) > size then
    local cells = redis.call('HKEYS', key)
    table.sort(cells, before)
    for i = size + 1, #cells do put(row, key, cells[i], false) end
  end
end
for row, checksum in pairs(checksums) do
  redis.call('HSET', watermark, 'row:' .. row, string.format('%.0f', checksum))
end
redis.call('HSET', watermark, 'position', ARGV[2])
return 1
