"""A proxy on loopback between workers and brokers, which drops connections and delays commits."""

import asyncio
import threading
from contextlib import suppress

PRODUCE, END_TRANSACTION = 0, 26


class Proxy:
    def __init__(self, routes):
        """`routes` maps each port to listen on to a broker's port."""
        self._clients = set()
        self._trap = None
        self._release = None
        self.sprung = threading.Event()
        self._loop = asyncio.new_event_loop()
        self._servers = [
            self._loop.run_until_complete(asyncio.start_server(self._serving(broker), "127.0.0.1", port, limit=2**22))
            for port, broker in routes.items()
        ]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def drop_connections(self):
        self._loop.call_soon_threadsafe(lambda: [client.transport.abort() for client in list(self._clients)])

    def delay_a_commit(self, seconds):
        """The next lane's commit reaches the broker this much later, whether or not its sender still waits."""
        self.sprung.clear()
        self._trap = seconds

    def commit_into_the_next_transaction(self):
        """The next lane's commit is cut off and, once it was sent again, arrives in the middle of the next one."""
        self.sprung.clear()
        self._trap = "next"

    def close(self):
        self.drop_connections()
        for server in self._servers:
            self._loop.call_soon_threadsafe(server.close)

    def _serving(self, port):
        async def serve(reader, client):
            self._clients.add(client)
            with suppress(OSError, asyncio.IncompleteReadError):
                answers, broker = await asyncio.open_connection("127.0.0.1", port, limit=2**22)
                back = asyncio.create_task(self._copy(answers, client))
                try:
                    await self._forward(reader, client, broker)
                finally:
                    broker.close()
                    back.cancel()
            self._clients.discard(client)
            client.close()

        return serve

    async def _forward(self, reader, client, broker):
        while True:
            size = await reader.readexactly(4)
            request = await reader.readexactly(int.from_bytes(size))
            kind = int.from_bytes(request[:2])
            if kind == END_TRANSACTION and self._trap and b".screen-" in request:
                await self._spring(request, client)
                broker.write(size + request)
                await asyncio.sleep(0.5)
                self.sprung.set()
                return
            broker.write(size + request)
            await broker.drain()
            if kind == PRODUCE and self._release and self._release[0] in request[:200]:
                self._release[1].set()
                await asyncio.sleep(0.2)

    async def _spring(self, request, client):
        trap, self._trap = self._trap, None
        if trap != "next":
            return await asyncio.sleep(trap)
        client.transport.abort()
        transactional_id = request[request.index(b".screen-") : -11]
        self._release = (transactional_id, asyncio.Event())
        with suppress(TimeoutError):
            await asyncio.wait_for(self._release[1].wait(), 10)
        self._release = None
        return None

    @staticmethod
    async def _copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**20):
                writer.write(data)
                await writer.drain()
        writer.close()
