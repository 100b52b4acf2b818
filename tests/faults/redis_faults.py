"""Faults that leave Redis answering, but wrong or no longer in charge. They have the form of those in `faults.py`."""

import json
import os
import signal
import time

import redis

from tests import kafka
from tests.faults.traced import DIE_IN_SNAPSHOT
from tests.redis_servers import append_only_file, last_step


def _ledger_moves(cluster):
    """The workers take the table further, with no command to do it for them."""
    with redis.Redis.from_url(cluster.redis.url) as client:

        def decided():
            return sum(int(client.hget(key, "accepted") or 0) for key in client.scan_iter("*:row:totals", 1000))

        before = decided()
        kafka.wait_for(lambda: cluster.assert_running() or decided() > before)


def redis_log_torn(cluster, chance):
    """Redis loads a file that ends inside a step, and at its next start applies that part a second time."""
    server = cluster.stack.redis_server
    kafka.wait_for(lambda: last_step(append_only_file(server).read_bytes()))
    server.stop(signal.SIGKILL)
    if step := last_step(append_only_file(server).read_bytes()):  # Unless Redis has just rewritten the file.
        os.truncate(append_only_file(server), chance.randrange((step[0] + step[1]) // 2, step[1]))
    cluster.stack.up()
    _ledger_moves(cluster)
    server.stop()
    cluster.stack.up()


def redis_restarted_with_a_wrong_row(cluster, chance):
    with redis.Redis.from_url(cluster.stack.redis) as client:
        row = chance.choice(kafka.wait_for(lambda: sorted(client.keys("*:row:crawl:*"))))
        client.hincrby(row, "accepted", 223)
    cluster.stack.redis_server.stop()
    cluster.stack.up()


def redis_failed_over(cluster, chance):
    """To a replica that is some seconds behind, and back. The old primary keeps its connections open."""
    cluster.redis.switch(meanwhile=lambda: time.sleep(chance.uniform(0, 2)))
    switched = time.time()
    with redis.Redis.from_url(cluster.redis.url) as client:

        def all_report():
            reports = [report for key in client.keys("*:workers") for report in client.hvals(key)]
            return sum(json.loads(report)["at"] > switched for report in reports) >= len(cluster.workers)

        kafka.wait_for(all_report)
    paid = cluster.judge.received
    kafka.wait_for(lambda: cluster.judge.received > paid)
    _ledger_moves(cluster)
    cluster.redis.switch_back()


def worker_killed_inside_a_snapshot_and_redis_emptied(cluster, chance):
    (cluster.folder / DIE_IN_SNAPSHOT).touch()
    [dead] = kafka.wait_for(lambda: [worker for worker in cluster.workers if worker.poll() is not None])
    assert dead.returncode == -signal.SIGKILL, dead.log.read_text()[-3000:]
    cluster.stop_worker(dead, kill=True)
    with redis.Redis.from_url(cluster.redis.url) as client:
        client.flushall()
    cluster.start_worker()
    _ledger_moves(cluster)


ALL = [
    redis_log_torn,
    redis_restarted_with_a_wrong_row,
    redis_failed_over,
    worker_killed_inside_a_snapshot_and_redis_emptied,
]
