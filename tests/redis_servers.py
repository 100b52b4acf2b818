"""Real Redis servers to crash and to fail over."""

import asyncio
import shutil
import signal
import socket
import threading
from contextlib import suppress

import redis

from assayline.infra import programs
from assayline.infra.stack import HOST, Server, free_ports
from tests.kafka import wait_for


class OwnRedis:
    """One server with an append-only file."""

    def __init__(self, folder, *arguments):
        folder.mkdir(exist_ok=True)
        self.server = Server(folder, "Ready to accept connections")
        [self.port] = free_ports(1)
        self.url = f"redis://{HOST}:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)
        self._arguments = arguments

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.server.stop(signal.SIGKILL)

    def start(self):
        settings = ["--bind", HOST, "--port", str(self.port), "--appendonly", "yes", "--save", ""]
        # By default a busy disk lets Redis answer before it has written, and a test could find nothing to tear.
        settings += ["--appendfsync", "always"]
        self.server.start([programs.redis_server(), *settings, *self._arguments])
        self.server.wait_until_ready()


def append_only_file(server):
    """The part that Redis is appending to."""
    return max(server.folder.glob("appendonlydir/*.incr.aof"), key=lambda path: int(path.name.split(".")[2]))


def last_step(log):
    """The start and end of the last whole transaction that counted something, or None."""
    end = len(log)
    while (end := log.rfind(b"*1\r\n$4\r\nEXEC\r\n", 0, end)) >= 0:
        start = log.rfind(b"*1\r\n$5\r\nMULTI\r\n", 0, end)
        if b"row:totals" in log[start:end]:
            return start, end
    return None


class Failover:
    """An address that leads to the primary. As with a name in DNS, open connections stay where they are."""

    def __init__(self, port, standby_folder):
        self._port = self._home = port
        self._standby_folder = standby_folder
        self._standby = None
        self._writers = set()
        self._loop = asyncio.new_event_loop()
        self._socket = socket.create_server((HOST, 0))
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self.address = f"{HOST}:{self._socket.getsockname()[1]}"
        self.url = f"redis://{self.address}/0"

    def __enter__(self):
        self._thread.start()
        listening = asyncio.start_server(self._serve, sock=self._socket)
        self._listener = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        return self

    def __exit__(self, *_):
        async def close():
            self._listener.close()
            for writer in self._writers:
                writer.transport.abort()
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

        self._stop_standby()
        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def lead_to(self, port):
        self._port = port

    def switch(self, meanwhile=lambda: None, rejoin=True):
        """The other server copies the primary and takes over. What `meanwhile` writes does not reach it.

        The old primary becomes its replica or, without `rejoin`, a replica that never gets in step.
        """
        if self._standby is None:
            self._standby = OwnRedis(self._standby_folder)
            self._standby.start()
        target = self._standby.port if self._port == self._home else self._home
        with redis.Redis(HOST, self._port) as old, redis.Redis(HOST, target) as new:
            old.config_set("repl-diskless-sync-delay", 0)
            new.config_set("repl-diskless-sync-delay", 0)
            new.replicaof(HOST, self._port)
            wait_for(lambda: _in_step(new), every=0.02)
            new.replicaof("NO", "ONE")
            meanwhile()
            self._port = target
            if not rejoin:
                old.config_set("masterauth", "not-the-password", "masteruser", "nobody")
            old.replicaof(HOST, target)

    def switch_back(self):
        self.switch()
        self._stop_standby()

    def _stop_standby(self):
        if self._standby:
            self._standby.__exit__()
            shutil.rmtree(self._standby_folder)
            self._standby = None

    async def _serve(self, requests, client):
        with suppress(OSError):
            answers, server = await asyncio.open_connection(HOST, self._port)
            await asyncio.gather(self._copy(requests, server), self._copy(answers, client))
        client.close()

    async def _copy(self, reader, writer):
        self._writers.add(writer)
        with suppress(OSError):
            while data := await reader.read(2**20):
                writer.write(data)
                await writer.drain()
        self._writers.discard(writer)
        writer.close()


def _in_step(replica):
    with suppress(redis.BusyLoadingError):
        return replica.info("replication")["master_link_status"] == "up"
