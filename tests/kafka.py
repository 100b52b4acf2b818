"""Kafka through another client than the one that Assayline uses."""

import time
import uuid

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

QUIET = {"log_level": 0}
ROUTES = ("accepted", "quarantine", "nonunanimous")


def unique_name():
    return f"test-{uuid.uuid4().hex[:8]}"


def admin(address):
    return AdminClient({"bootstrap.servers": address, **QUIET})


def producer(address, **settings):
    defaults = {"enable.idempotence": True, "message.max.bytes": 2**25, "message.timeout.ms": 0}
    if "transactional.id" in settings:
        del defaults["message.timeout.ms"]
    return Producer({"bootstrap.servers": address, **QUIET, **defaults, **settings})


def messages(address, topic):
    """All that a `read_committed` consumer sees now."""
    settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    settings |= {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({"bootstrap.servers": address, "isolation.level": "read_committed", **settings, **QUIET})
    try:
        left = set(consumer.list_topics(topic, timeout=60).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, partition, -2) for partition in left])
        while left:
            for message in consumer.consume(1000, 0.05):
                if not message.error():
                    yield message
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    left.discard(message.partition())
    finally:
        consumer.close()


def wait_for(condition, seconds=120, every=0.2):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(every)
    return found
