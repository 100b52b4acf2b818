-- Applies one set of changes and moves the watermark, or does nothing if the watermark is not where the
-- caller left it. KEYS[1]: the watermark. ARGV: old and new position, the rows' prefix, the changes as JSON.
if (redis.call('GET', KEYS[1]) or '0') ~= ARGV[1] then return 0 end
local prefix, changes = ARGV[3], cjson.decode(ARGV[4])

-- Lua's own comparison follows the server's locale.
local function before(a, b)
  for i = 1, math.min(#a, #b) do
    local x, y = a:byte(i), b:byte(i)
    if x ~= y then return x < y end
  end
  return #a < #b
end

-- The first write: a full Redis refuses a script only before it has written anything.
redis.call('SET', KEYS[1], ARGV[2])
for _, row in ipairs(changes.drop) do redis.call('DEL', prefix .. row) end
for row, cells in pairs(changes.add) do
  for cell, amount in pairs(cells) do redis.call('HINCRBY', prefix .. row, cell, amount) end
end
for row, cells in pairs(changes.put) do
  for cell, value in pairs(cells) do
    if value == cjson.null then
      redis.call('HDEL', prefix .. row, cell)
    else
      redis.call('HSET', prefix .. row, cell, value)
    end
  end
end
for row, size in pairs(changes.keep) do
  if redis.call('HLEN', prefix .. row) > size then
    local cells = redis.call('HKEYS', prefix .. row)
    table.sort(cells, before)
    for i = size + 1, #cells do redis.call('HDEL', prefix .. row, cells[i]) end
  end
end
return 1
