-- Puts rows that were written aside in the table's place, or does nothing if the watermark is not where the
-- caller left it. `table.py` describes the watermark's fields.
-- KEYS: the watermark, the packed rows, those aside. ARGV: old and new position, the rows' prefix, how many were
-- written aside, a new generation.
-- Returns 1 if done, 0 if the table has moved, and -1 if a row aside is missing.
local watermark, packed, aside = KEYS[1], KEYS[2], KEYS[3]
local position, begun = unpack(redis.call('HMGET', watermark, 'position', 'begun'))
if (position or '0') ~= ARGV[1] or (begun or '0') ~= ARGV[1] then return 0 end
local prefix, size = ARGV[3], tonumber(ARGV[4])
if redis.call('HLEN', aside) ~= size then return -1 end

redis.call('HINCRBY', watermark, 'begun', string.format('%.0f', ARGV[2] - ARGV[1]))
redis.call('HSETNX', watermark, 'generation', ARGV[5])
for _, field in ipairs(redis.call('HKEYS', watermark)) do
  if field:sub(1, 4) == 'row:' then
    redis.call('HDEL', watermark, field)
    redis.call('UNLINK', prefix .. field:sub(5))
  end
end
redis.call('UNLINK', packed)
if size > 0 then
  redis.call('RENAME', aside, packed)
  redis.call('PERSIST', packed)
end
redis.call('HSET', watermark, 'packed', ARGV[4])
redis.call('HSET', watermark, 'position', ARGV[2])
return 1
