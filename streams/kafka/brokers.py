"""How to reach the brokers, and what their errors mean."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, errors
from aiokafka.conn import AIOKafkaConnection, get_ip_port_afi

from assayline.schemas.config.servers import KafkaConfig, address
from assayline.schemas.errors import Unavailable, UserError
from assayline.streams.kafka.consumer import Consumer
from assayline.streams.kafka.oauth import LoginRefused, Tokens, login_failure
from assayline.streams.kafka.overflow import restored
from assayline.streams.kafka.record_batches import Received

PATIENCE = 20.0
"""Seconds without an answer after which Kafka counts as unavailable."""
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
)


class Brokers:
    def __init__(self, config: KafkaConfig) -> None:
        self.config = config
        self.address = address("ASSAYLINE_KAFKA")
        servers = [server.strip() for server in self.address.split(",")]
        if not all(server.rpartition(":")[2].isdecimal() and not set("/@") & set(server) for server in servers):
            raise UserError("ASSAYLINE_KAFKA must be host:port, or several with commas between")
        self._servers = servers
        self._options: dict[str, object] = {"client_id": "assayline"}
        protocol = "SSL" if config.tls else "PLAINTEXT"
        if tls := config.tls:
            try:
                self._options["ssl_context"] = context = ssl.create_default_context(cafile=tls.ca_file)
                if tls.cert_file:
                    context.load_cert_chain(tls.cert_file, tls.key_file)
            except OSError as error:
                raise UserError(f"cannot load the files named in kafka.tls: {error}") from None
        if sasl := config.sasl:
            protocol = f"SASL_{protocol}"
            self._options["sasl_mechanism"] = sasl.mechanism
            if sasl.mechanism == "OAUTHBEARER":
                self._options["sasl_oauth_token_provider"] = Tokens(sasl)
            else:
                self._options |= {"sasl_plain_username": sasl.username, "sasl_plain_password": sasl.password()}
        self._options["security_protocol"] = protocol

    def client(self, kind: Any, **options: object) -> Any:
        """An aiokafka producer, consumer or admin client, not yet started."""
        make = partial(Consumer, self._restore) if kind is AIOKafkaConsumer else kind
        made = make(bootstrap_servers=self._servers, **self._options, **options)
        _require_a_broker(made.client if kind is AIOKafkaProducer else made._client)
        return made

    async def _restore(self, stub: Received, topic: str) -> Received | None:
        # The stub was committed, so its pieces were too, even if another transaction is open before them.
        consumer = self.client(AIOKafkaConsumer, enable_auto_commit=False, auto_offset_reset="none")
        try:
            async with self.asking():
                await consumer.start()
                return await restored(stub, topic, consumer)
        finally:
            await close_quietly(consumer.stop())

    @asynccontextmanager
    async def asking(self, seconds: float | None = PATIENCE) -> AsyncIterator[None]:
        """Turns aiokafka's errors, and silence, into ours."""
        try:
            async with asyncio.timeout(seconds):
                yield
        except _FORBIDDEN as error:
            raise UserError(f"Kafka does not allow this user what Assayline needs: {error}") from None
        except errors.KafkaError as error:
            with_token = "sasl_oauth_token_provider" in self._options
            if with_token and (failure := await login_failure(self._servers[0], self._options)):
                if isinstance(failure, LoginRefused):
                    raise UserError(f"cannot log in to Kafka at {self.address}: {failure.args[0]}") from None
                raise self._unavailable(failure.args[0]) from error
            cause = await self._connection_failure() if isinstance(error, errors.KafkaConnectionError) else ""
            if self.config.sasl and not with_token and "authenticat" in f"{error}{cause}".lower():
                raise UserError(
                    f"Kafka at {self.address} refused the login of {self.config.sasl.username!r}; check the "
                    "user, the mechanism and the password in the variable that kafka.sasl.password_env names"
                ) from None
            raise self._unavailable(cause or repr(error.__cause__ or error)) from error
        except (TimeoutError, OSError) as error:
            raise self._unavailable(str(error) or "no answer in time") from error

    async def _connection_failure(self) -> str:
        """aiokafka's clients raise only that they could not connect, so this connects once more to learn why."""
        host, port, _ = get_ip_port_afi(self._servers[0])
        connection = AIOKafkaConnection(host, port, request_timeout_ms=3000, **self._options)
        try:
            await connection.connect()
        except (OSError, errors.KafkaError) as error:
            return str(error)
        finally:
            connection.close()
        return ""

    def _unavailable(self, cause: str) -> Unavailable:
        hint = "" if os.environ.get("ASSAYLINE_KAFKA") else ". If the local stack has stopped: assayline stack up"
        return Unavailable(f"cannot use Kafka at {self.address}: {cause}{hint}")


def _require_a_broker(client: Any) -> None:
    """After a stall or a restart a broker may list none. aiokafka takes that for a start, then fails an assertion."""
    bootstrap = client.bootstrap

    async def checked() -> None:
        await bootstrap()
        if not client.cluster.brokers():
            raise errors.MetadataEmptyBrokerList("the cluster lists no broker yet")

    client.bootstrap = checked


async def close_quietly(closing: Awaitable[object], seconds: float = 3.0) -> None:
    """aiokafka's clients wait for ever to close while a broker is away."""
    task = asyncio.ensure_future(closing)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([task], timeout=seconds)
    task.cancel()
