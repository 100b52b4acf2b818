-- Puts rows that were written aside in the table's place, or does nothing if the watermark is not where the
-- caller left it. `table.py` describes the watermark's fields.
-- KEYS[1]: the watermark. ARGV: old and new position, the rows' prefix, the prefix of those aside, each row's
-- name, size and checksum as JSON, a new generation.
-- Returns 1 if done, 0 if the table has moved, and -1 if a row aside is not whole.
local watermark = KEYS[1]
local position, begun = unpack(redis.call('HMGET', watermark, 'position', 'begun'))
if (position or '0') ~= ARGV[1] or (begun or '0') ~= ARGV[1] then return 0 end
local prefix, aside, rows = ARGV[3], ARGV[4], cjson.decode(ARGV[5])
for _, row in ipairs(rows) do
  if redis.call('HLEN', aside .. row[1]) ~= row[2] then return -1 end
end

redis.call('HINCRBY', watermark, 'begun', string.format('%.0f', ARGV[2] - ARGV[1]))
redis.call('HSETNX', watermark, 'generation', ARGV[6])
for _, field in ipairs(redis.call('HKEYS', watermark)) do
  if field:sub(1, 4) == 'row:' then
    redis.call('HDEL', watermark, field)
    redis.call('UNLINK', prefix .. field:sub(5))
  end
end
for _, row in ipairs(rows) do
  redis.call('RENAME', aside .. row[1], prefix .. row[1])
  redis.call('PERSIST', prefix .. row[1])
  redis.call('HSET', watermark, 'row:' .. row[1], row[3])
end
redis.call('HSET', watermark, 'position', ARGV[2])
return 1
