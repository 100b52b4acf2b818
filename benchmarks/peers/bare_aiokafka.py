"""The most that anything built on aiokafka could reach: the peers' job in one loop, with no fencing or limits."""

import asyncio
import gc
import os
import sys
from collections import defaultdict

import redis
import uvloop
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from job import COUNT_ONCE, cells, decide


async def send(producer, topic, partition, messages):
    batch = producer.create_batch()
    for message, envelope in messages:
        fields = {"key": message.key, "value": envelope, "timestamp": None, "headers": list(message.headers)}
        if batch.append(**fields) is None:
            await (await producer.send_batch(batch, topic, partition=partition))
            batch = producer.create_batch()
            batch.append(**fields)
    await (await producer.send_batch(batch, topic, partition=partition))


async def main(name, brokers):
    count_once, group = (
        redis.Redis.from_url(os.environ["ASSAYLINE_REDIS"]).register_script(COUNT_ONCE),
        f"{name}.screen",
    )
    reading = {"isolation_level": "read_committed", "auto_offset_reset": "earliest", "enable_auto_commit": False}
    async with (
        AIOKafkaConsumer(
            f"{name}.candidates", bootstrap_servers=brokers, group_id=group, max_partition_fetch_bytes=2**22, **reading
        ) as consumer,
        AIOKafkaProducer(bootstrap_servers=brokers, transactional_id=name, max_batch_size=2**20) as producer,
    ):
        while True:
            for place, messages in (await consumer.getmany(timeout_ms=100)).items():
                routes, decided = defaultdict(list), []
                for message in messages:
                    envelope, crawl, found = decide(message.value, f"{place.partition}-{message.offset}")
                    routes["quarantine" if found else "accepted"].append((message, envelope))
                    decided.append((crawl, found))
                async with producer.transaction():
                    sends = [
                        send(producer, f"{name}.{route}", place.partition, these) for route, these in routes.items()
                    ]
                    await asyncio.gather(
                        *sends, producer.send_offsets_to_transaction({place: message.offset + 1}, group)
                    )
                count_once([f"{name}:{place.partition}", f"{name}:cells"], [message.offset, cells(decided)])


gc.disable()
uvloop.run(main(sys.argv[1], os.environ["ASSAYLINE_KAFKA"]))
