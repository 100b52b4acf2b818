"""The job in quixstreams: exactly once, raw bytes in and out, and a batching sink for the counters."""

import os
import sys

import redis
from job import COUNT_ONCE, cells, decide
from quixstreams import Application, message_context
from quixstreams.sinks import BatchingSink

name = sys.argv[1]
count_once = redis.Redis.from_url(os.environ["ASSAYLINE_REDIS"]).register_script(COUNT_ONCE)


class Counters(BatchingSink):
    def write(self, batch):
        items = list(batch)
        counts = cells(item.value[1:] for item in items)
        count_once([f"{name}:{batch.partition}", f"{name}:cells"], [items[-1].offset, counts])


def judge(raw):
    place = message_context()
    return decide(raw, f"{place.partition}-{place.offset}")


app = Application(
    broker_address=os.environ["ASSAYLINE_KAFKA"],
    consumer_group=f"{name}.screen",
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1.0,
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    producer_extra_config={"linger.ms": 50},
    loglevel="WARNING",
)
accepted, quarantine = (app.topic(f"{name}.{route}", value_serializer="bytes") for route in ("accepted", "quarantine"))
decided = app.dataframe(app.topic(f"{name}.candidates", value_deserializer="bytes")).apply(judge)
decided.filter(lambda one: not one[2]).apply(lambda one: one[0]).to_topic(accepted)
decided.filter(lambda one: one[2]).apply(lambda one: one[0]).to_topic(quarantine)
decided.sink(Counters())
app.run()
