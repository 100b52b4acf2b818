"""Kafka to Kafka: 3.7 KB documents, seven selectors, routing and per-crawl counters in Redis, exactly once.

Each contender is one process that works off the same backlog on four partitions of a warmed local broker. It is
timed from its start to its last commit; CPU time is that process's own.
Every contender's counts must agree. Faust gets a tenth of the documents. The peers count words with
`str.split`; quixstreams also runs without that, and the bare loop only without.

Latency is from a producer's send to a `read_committed` consumer's receipt, at half the peak rate just measured.
"""

import argparse
import sys
import threading
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import orjson
import psutil
import redis
from confluent_kafka import Consumer, TopicPartition

from benchmarks import documents
from benchmarks.live import ASSAYLINE, Pipeline, local_stack
from benchmarks.measure import Timing, compare
from tests import kafka

PEERS = Path(__file__).parent / "peers"
NO_WORDS = ("env", "NO_WORDS=1")


def work_off(stack, source, count, command=None):
    """The timing for `count` documents, and the hits of each selector."""
    pipeline = Pipeline(stack, format="fineweb", findings=documents.FINDINGS)
    pipeline.command("publish", source)
    client = redis.Redis.from_url(stack.redis, decode_responses=True)
    group = Consumer({"bootstrap.servers": stack.kafka, "group.id": f"{pipeline.name}.screen", **kafka.QUIET})
    places = [TopicPartition(f"{pipeline.name}.candidates", partition) for partition in range(4)]
    ends = sum(group.get_watermark_offsets(place)[1] for place in places)

    def done():
        assert process.poll() is None, (pipeline.folder / "log").read_text()
        return sum(max(0, place.offset) for place in group.committed(places))

    with pipeline.running([*command, pipeline.name] if command else [*ASSAYLINE, "worker"]) as process:
        began = time.perf_counter()
        kafka.wait_for(lambda: done() >= ends - len(places), 240, every=0.05)  # Less the transactions' last marks.
        timing = Timing(sum(psutil.Process(process.pid).cpu_times()[:4]), time.perf_counter() - began)
        time.sleep(3)
    group.close()
    if command:
        hits = Counter()
        for cell, amount in client.hgetall(f"{pipeline.name}:cells").items():
            hits[cell.partition(":")[2]] += int(amount)
        del hits["words"]
    else:
        books = orjson.loads(pipeline.command("ledger", "--json"))
        hits = Counter(
            {"": books["totals"]["records"]} | {name: one["hits"] for name, one in books["findings"].items()}
        )
    assert hits[""] == count, hits
    return timing, +hits


def latency(stack, rate, seconds=15):
    pipeline = Pipeline(stack, format="fineweb", findings=documents.FINDINGS)
    pipeline.command("publish", documents.write(pipeline.folder / "first.jsonl", 5000))
    values, producer, delays = cycle(list(documents.documents(5000))), kafka.producer(stack.kafka), []
    settings = {
        "group.id": "latency",
        "fetch.wait.max.ms": 10,
        "fetch.queue.backoff.ms": 10,
        "enable.auto.commit": False,
    }
    consumer = Consumer({"bootstrap.servers": stack.kafka, "isolation.level": "read_committed", **settings})
    # One partition in four is read, to leave the cores to the worker and the broker.
    consumer.assign([TopicPartition(f"{pipeline.name}.accepted", 0, -2)])

    def send():
        began, sent = time.time(), 0
        while (now := time.time()) < began + seconds:
            for value in islice(values, int((now - began) * rate) - sent):
                producer.produce(f"{pipeline.name}.candidates", value, b"%f" % now, partition=sent % 4)
                sent += 1
            producer.poll(0)
            time.sleep(0.01)

    with pipeline.running():
        kafka.wait_for(lambda: consumer.consume(1000, 0.1))
        sender = threading.Thread(target=send)
        sender.start()
        while (messages := consumer.consume(1000, 0.02 if sender.is_alive() else 2)) or sender.is_alive():
            now = time.time()
            delays += [now - float(message.key()) for message in messages if message.key() and sender.is_alive()]
    consumer.close()
    delays.sort()
    median, tail = (delays[int(len(delays) * share)] * 1000 for share in (0.5, 0.99))
    print(f"publish to verdict at {rate:,.0f} a second: median {median:.0f} ms, p99 {tail:.0f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=400_000)
    parser.add_argument("--quixstreams", default=".tools/quixstreams/bin/python", help="a Python that has it")
    parser.add_argument("--only", choices=["ours", "quixstreams", "bare", "faust", "latency"])
    parser.add_argument("--real", nargs="+", default=(), metavar="FILE", help="FineWeb .jsonl.gz files to repeat")
    asked = parser.parse_args()
    count = asked.documents
    with local_stack() as stack:
        sizes = count, count // 10
        large, small = (documents.write(stack.folder / f"{size}.jsonl", size, asked.real) for size in sizes)
        _, small_hits = work_off(stack, small, count // 10)
        ours, hits = work_off(stack, large, count)
        print(f"worker: {count / ours.cpu:,.0f} per CPU-second, {count / ours.wall:,.0f} per second", flush=True)
        if asked.only in (None, "quixstreams"):
            command = [Path(asked.quixstreams).absolute(), PEERS / "with_quixstreams.py"]
            for peer, start in (("quixstreams", ()), ("quixstreams with no word count", NO_WORDS)):
                theirs, their_hits = work_off(stack, large, count, [*start, *command])
                assert their_hits == hits
                compare("worker", count, ours, peer, theirs)
        if asked.only in (None, "bare"):
            bare, _ = work_off(stack, large, count, [*NO_WORDS, sys.executable, PEERS / "bare_aiokafka.py"])
            compare("worker", count, ours, "a bare aiokafka loop", bare)
        if asked.only in (None, "faust"):
            theirs, their_hits = work_off(stack, small, count // 10, [sys.executable, PEERS / "with_faust.py"])
            assert their_hits == small_hits
            compare("worker", count, ours, "Faust, an event at a time", Timing(theirs.cpu * 10, theirs.wall * 10))
        if asked.only in (None, "latency"):
            latency(stack, count / ours.wall / 2)


if __name__ == "__main__":
    main()
