"""Faults in the bytes that Kafka hands over, in the form of `faults.py`."""

import time

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from assayline.schemas.record import MAX_BYTES
from tests import wire
from tests.faults.cluster import NAME
from tests.faults.records import Candidate

_SOUND = Candidate(b'{"id": "a neighbour"}', "accepted")


def _send_between_neighbours(cluster, chance, codec, candidate, more_headers=()):
    candidates = [_SOUND, candidate, _SOUND]
    keys = [b"wire-%d" % chance.getrandbits(64) for _ in candidates]
    headers = [[(b"trace", key)] for key in keys]
    headers[1] += more_headers
    batch = wire.batch(list(zip(keys, (each.value for each in candidates), headers, strict=True)), codec)
    partition = chance.randrange(4)
    (first,) = wire.send(cluster.stack.kafka, f"{NAME}.candidates", [batch], partition)
    with cluster.feeding:
        for offset, delivery in enumerate(zip(keys, candidates, strict=True), first):
            cluster.sent[f"candidates-{partition}-{offset}"] = delivery


def header_names_that_are_not_utf8(cluster, chance):
    candidate = Candidate(b'{"id": "odd header"}', "accepted", headers=(("caf\\xe9", b"1"),))
    for codec in wire.CODECS:
        _send_between_neighbours(cluster, chance, codec, candidate, [(b"caf\xe9", b"1")])


def messages_that_expand(cluster, chance):
    # Without its kind, novelty would compare it, and find the one of an earlier round.
    largest = b'{"kind": "page", "text": "'.ljust(MAX_BYTES - 2, b"x") + b'"}'
    for candidate in (Candidate(largest, "accepted"), Candidate(largest + b" ", "input.too_large")):
        _send_between_neighbours(cluster, chance, "zstd", candidate)
    for codec, megabytes in (("zstd", 360), (chance.choice(["gzip", "lz4", "snappy", "java-snappy"]), 100)):
        _send_between_neighbours(cluster, chance, codec, Candidate(wire.Repeated(megabytes), "input.too_large"))


def abort_markers_emptied_by_compaction(cluster, chance):
    topic = f"{NAME}.state"
    eager = {"segment.ms": "500", "delete.retention.ms": "1", "min.cleanable.dirty.ratio": "0"}

    def configure(operation):
        entries = [ConfigEntry(key, value, incremental_operation=operation) for key, value in eager.items()]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        cluster.admin.incremental_alter_configs([resource])[resource].result()

    configure(AlterConfigOpType.SET)
    wire.abort_by_fencing(cluster.stack.kafka, topic)
    time.sleep(35)  # The cleaner looks every 15 s, and empties a marker at its second pass.
    configure(AlterConfigOpType.DELETE)
    # A new worker reads the topic from its start.
    cluster.stop_worker(chance.choice(cluster.workers))
    cluster.start_worker()


ALL = [header_names_that_are_not_utf8, messages_that_expand, abort_markers_emptied_by_compaction]
