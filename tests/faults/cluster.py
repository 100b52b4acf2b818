"""A pipeline to do harm to: its own brokers behind a proxy, Redis, a judge, workers, and a steady producer."""

import json
import os
import subprocess
import sys
import threading
import time
import traceback
from contextlib import ExitStack

from assayline.infra.stack import HOST, Stack, free_ports
from tests import kafka
from tests.agents.judge.fake_endpoint import FakeEndpoint
from tests.faults import evidence, records
from tests.faults.proxy import Proxy
from tests.redis_servers import Failover

NAME = "faults"
ID_LIFETIME = 15
"""Seconds after which the brokers forget an idle transactional id."""


class Cluster:
    def __init__(self, folder, seed, brokers=1, module="tests.faults.traced"):
        self.folder, self.module = folder, module
        ports = free_ports(2 * brokers)
        self._routes = dict(zip(ports[:brokers], ports[brokers:], strict=True))
        self.stack = Stack(folder / "stack", brokers, self._behind_proxy)
        self.workers, self.logs = [], []
        self.overlap = 0.35
        self.sent = {}
        """Each delivery's uid, and its key and candidate."""
        self.expired = set()
        self.rate = self.slowest_stop = 0
        self.feeding = threading.Lock()
        self._source = records.generate(seed)
        self._count = 0

    def _behind_proxy(self, properties):
        front, back = list(self._routes.items())[properties["node.id"]]
        direct = properties["listeners"].split(",")[0]
        properties["listeners"] += f",PROXIED://{HOST}:{back}"
        properties["advertised.listeners"] = f"{direct},PROXIED://{HOST}:{front}"
        properties["listener.security.protocol.map"] += ",PROXIED:PLAINTEXT"
        properties["transactional.id.expiration.ms"] = ID_LIFETIME * 1000
        properties["transaction.remove.expired.transaction.cleanup.interval.ms"] = 1000

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(self.stack.down, erase=True)
            self.stack.up()
            self.redis = stack.enter_context(Failover(self.stack.ports[0], self.folder / "standby"))
            self.proxy = Proxy(self._routes)
            stack.callback(self.proxy.close)
            self.judge = stack.enter_context(FakeEndpoint(latency=0.02, keep=False))
            stack.callback(self.stop_workers, kill=True)
            self.configure()
            (self.folder / "nothing.jsonl").touch()
            self.command("publish", "nothing.jsonl")
            self.admin = kafka.admin(self.stack.kafka)
            self.producer = kafka.producer(self.stack.kafka, **{"topic.metadata.refresh.interval.ms": 2000})
            self._exit = stack.pop_all()
        return self

    def __exit__(self, kind, failure, _):
        self.rate = 0
        with self._exit:
            if failure:
                self.keep_evidence("".join(traceback.format_exception(failure)))

    def keep_evidence(self, why):
        print(f"the evidence is in {evidence.keep(self, NAME, why)}", flush=True)

    def configure(self):
        self.config = self.folder / f"overlap-{self.overlap}.yaml"
        self.config.write_text(json.dumps(records.configuration(NAME, self.judge.url, self.overlap)))

    def command(self, *arguments, timeout=None):
        done = subprocess.run(
            **self._call(arguments, self.stack.kafka), capture_output=True, text=True, timeout=timeout
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def start_worker(self, *arguments):
        self.logs.append(self.folder / f"worker-{len(self.logs)}.log")
        proxied = ",".join(f"{HOST}:{port}" for port in self._routes)
        with self.logs[-1].open("wb") as log:
            worker = subprocess.Popen(**self._call(["worker", *arguments], proxied), stderr=log)
        worker.log = self.logs[-1]
        self.workers.append(worker)
        kafka.wait_for(lambda: worker.poll() is not None or "configuration" in worker.log.read_text())
        return worker

    def stop_worker(self, worker, kill=False):
        assert worker.poll() is None or kill, f"a worker stopped by itself:\n{worker.log.read_text()[-3000:]}"
        worker.kill() if kill else worker.terminate()
        began = time.monotonic()
        assert worker.wait(30) == 0 or kill, worker.log.read_text()[-3000:]
        self.slowest_stop = max(self.slowest_stop, time.monotonic() - began)
        self.workers.remove(worker)

    def stop_workers(self, kill=False):
        for worker in list(self.workers):
            self.stop_worker(worker, kill)

    def assert_running(self):
        for worker in self.workers:
            assert worker.poll() is None, f"a worker stopped by itself:\n{worker.log.read_text()[-3000:]}"

    def _call(self, arguments, brokers):
        return {
            "args": [sys.executable, "-m", self.module, *arguments, "-c", str(self.config)],
            "cwd": self.folder,
            "env": os.environ
            | {"ASSAYLINE_KAFKA": brokers, "ASSAYLINE_REDIS": self.redis.url, "PYTHONPATH": os.getcwd()},
        }

    def send(self, candidates):
        for candidate in candidates:
            self._count += 1
            key = b"key-%d" % self._count

            def delivered(error, message, key=key, candidate=candidate):
                assert error is None, error
                self.sent[f"candidates-{message.partition()}-{message.offset()}"] = (key, candidate)

            while len(self.producer) > 50_000:
                self.producer.poll(0.1)
            self.producer.produce(
                f"{NAME}.candidates", candidate.value, key, headers={"trace": key}, on_delivery=delivered
            )
        self.producer.poll(0)

    def send_some(self, count):
        self.send(next(self._source) for _ in range(count))

    def feed(self, rate):
        """Sends this many records a second, in the background, until `rate` is set to 0."""

        def steadily():
            while self.rate:
                with self.feeding:
                    self.send_some(self.rate // 10)
                time.sleep(0.1)

        self.rate = rate
        self._feeder = threading.Thread(target=steadily, daemon=True)
        self._feeder.start()

    def finish(self, at_least):
        self.rate = 0
        self._feeder.join()
        self.send_some(max(0, at_least - self._count))
        self.drain()

    def ledger(self):
        return json.loads(self.command("ledger", "--json"))

    def drain(self, seconds=600):
        """Fails once nothing has been decided for so long."""
        assert self.producer.flush(120) == 0
        decided, deadline = 0, time.monotonic() + seconds
        while (now := self.ledger()["totals"]["records"]) < len(self.sent) - len(self.expired):
            self.assert_running()
            if now > decided:
                decided, deadline = now, time.monotonic() + seconds
            assert time.monotonic() < deadline, f"nothing was decided for {seconds} s, after {decided:,} records"
            # Asking starts a command, which takes a core from the workers.
            time.sleep(1 + min(9, (len(self.sent) - now) / 20_000))
        self.assert_running()
