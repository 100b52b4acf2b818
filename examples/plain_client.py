"""Publish and consume with any Kafka client; nothing of Assayline is imported.

ASSAYLINE_KAFKA=host:port python examples/plain_client.py PIPELINE_NAME
"""

import asyncio
import json
import os
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def main(name: str, brokers: str) -> None:
    record = {"id": "example", "run_id": "r1", "prompt": "Name a prime above 10.", "response": "11"}
    async with AIOKafkaProducer(bootstrap_servers=brokers, enable_idempotence=True) as producer:
        await producer.send_and_wait(f"{name}.candidates", json.dumps(record).encode(), key=b"example")

    async with AIOKafkaConsumer(
        f"{name}.accepted",
        f"{name}.quarantine",
        f"{name}.nonunanimous",
        bootstrap_servers=brokers,
        auto_offset_reset="earliest",
        isolation_level="read_committed",  # Without this you also see what a crashed worker never committed.
    ) as consumer:
        async for message in consumer:
            if message.key == b"example":
                verdict = json.loads(message.value)["verdict"]
                print(verdict["route"], [reason["code"] for reason in verdict["reasons"]])
                return


asyncio.run(main(sys.argv[1], os.environ["ASSAYLINE_KAFKA"]))
