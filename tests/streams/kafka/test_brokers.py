"""A broker that missed its heartbeats answers before it counts as a member again, and so may list no broker at all."""

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import AIOKafkaConnection

from assayline.schemas.config.servers import KafkaConfig
from assayline.schemas.errors import Unavailable
from assayline.streams.kafka.brokers import Brokers, close_quietly

CLIENTS = {
    "producer": (AIOKafkaProducer, {"transactional_id": "restarted"}),
    "reader": (AIOKafkaConsumer, {}),
    "member": (AIOKafkaConsumer, {"group_id": "restarted"}),
    "admin": (AIOKafkaAdminClient, {}),
}


@pytest.mark.parametrize("name", CLIENTS)
async def test_a_cluster_that_lists_no_broker_is_unavailable(stack, monkeypatch, name):
    send = AIOKafkaConnection.send

    async def without_brokers(*arguments, **options):
        answer = await send(*arguments, **options)
        if hasattr(answer, "brokers"):
            answer.brokers = []
        return answer

    monkeypatch.setenv("ASSAYLINE_KAFKA", stack.kafka)
    monkeypatch.setattr(AIOKafkaConnection, "send", without_brokers)
    brokers, (kind, options) = Brokers(KafkaConfig()), CLIENTS[name]
    client = brokers.client(kind, **options)
    with pytest.raises(Unavailable, match="lists no broker"):
        async with brokers.asking():
            await client.start()
    await close_quietly(client.close() if name == "admin" else client.stop())
