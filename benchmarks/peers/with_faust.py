"""The job in Faust as its tutorial writes it, one event at a time, with counters flushed in batches."""

import os
import sys

import faust
import redis.asyncio
from job import COUNT_ONCE, cells, decide

name = sys.argv.pop(1)
app = faust.App(
    f"{name}.screen",
    broker=f"kafka://{os.environ['ASSAYLINE_KAFKA']}",
    processing_guarantee="exactly_once",
    value_serializer="raw",
    topic_partitions=4,
    topic_disable_leader=True,
    broker_commit_interval=1.0,
    producer_max_request_size=2**23,
    web_enabled=False,
)
candidates, accepted, quarantine = (app.topic(f"{name}.{log}") for log in ("candidates", "accepted", "quarantine"))
count_once = redis.asyncio.Redis.from_url(os.environ["ASSAYLINE_REDIS"]).register_script(COUNT_ONCE)
pending = {}


@app.agent(candidates)
async def screen(stream):
    async for event in stream.events():
        message = event.message
        envelope, crawl, found = decide(message.value, f"{message.partition}-{message.offset}")
        await (quarantine if found else accepted).send(value=envelope, partition=message.partition)
        pending.setdefault(message.partition, []).append((message.offset, crawl, found))


@app.timer(0.25)
async def flush():
    for partition in list(pending):
        done = pending.pop(partition)
        await count_once([f"{name}:{partition}", f"{name}:cells"], [done[-1][0], cells(one[1:] for one in done)])


sys.argv[1:] = ["--quiet", "worker"]
app.main()
