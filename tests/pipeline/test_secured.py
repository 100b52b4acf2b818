"""Kafka with SASL over TLS, and Redis with a password and TLS."""

import json

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from assayline.infra.stack import HOST, Stack, free_ports
from tests.files import configure, write_lines
from tests.kafka import wait_for

KAFKA_PASSWORD, REDIS_PASSWORD, WRONG = "kafka-password", "redis-password", "not-the-password"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, (kafka_port, redis_port) = tmp_path_factory.mktemp("secured"), free_ports(2)
    authority, certificate, both = trustme.CA(), folder / "ca.pem", folder / "both.pem"
    authority.cert_pem.write_to_path(certificate)
    server = authority.issue_cert(HOST)
    # Kafka reads only PKCS #8 keys.
    key = serialization.load_pem_private_key(server.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    both.write_bytes(key + server.cert_chain_pems[0].bytes())

    def with_sasl(properties):
        properties["listeners"] += f",SECURE://{HOST}:{kafka_port}"
        properties["listener.security.protocol.map"] += ",SECURE:SASL_SSL"
        properties |= {"sasl.enabled.mechanisms": "PLAIN", "ssl.keystore.type": "PEM"}
        properties["ssl.keystore.location"] = both
        properties["listener.name.secure.plain.sasl.jaas.config"] = (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required user_worker="{KAFKA_PASSWORD}";'
        )

    tls = f"--tls-port {redis_port} --tls-cert-file {both} --tls-key-file {both} --tls-auth-clients no"
    stack = Stack(folder / "stack", adjust=with_sasl, redis_arguments=["--requirepass", REDIS_PASSWORD, *tls.split()])
    stack.up()
    yield (
        certificate,
        {
            "ASSAYLINE_KAFKA": f"{HOST}:{kafka_port}",
            "ASSAYLINE_KAFKA_PASSWORD": KAFKA_PASSWORD,
            "ASSAYLINE_REDIS": f"rediss://:{REDIS_PASSWORD}@{HOST}:{redis_port}/0?ssl_ca_certs={certificate}",
        },
    )
    stack.down(erase=True)


@pytest.fixture
def env(secured, tmp_path):
    configure(tmp_path, kafka={"tls": {"ca_file": str(secured[0])}, "sasl": {"username": "worker"}, "partitions": 2})
    return secured[1]


def test_records_go_through(cli, tmp_path, env):
    cli("publish", write_lines(tmp_path / "a.jsonl", [{"id": n} for n in range(5)]), env=env)
    worker = cli.start("worker", env=env)
    wait_for(lambda: json.loads(cli("ledger", "--json", env=env).stdout)["totals"]["accepted"] == 5)
    assert "password" not in worker.log.read_text()


@pytest.mark.parametrize(
    ("variable", "old", "new", "message"),
    [
        ("ASSAYLINE_KAFKA_PASSWORD", KAFKA_PASSWORD, WRONG, "refused the login of 'worker'"),
        ("ASSAYLINE_REDIS", REDIS_PASSWORD, WRONG, "refused the password"),
        ("ASSAYLINE_REDIS", REDIS_PASSWORD, f"1/{WRONG}", "percent-encoded"),
    ],
)
def test_a_wrong_password_is_named_and_not_shown(cli, env, variable, old, new, message):
    said = cli("worker", check=2, env=env | {variable: env[variable].replace(old, new)}).stderr
    assert message in said and WRONG not in said


def test_a_certificate_that_is_not_trusted_is_named(cli, tmp_path, env):
    configure(tmp_path, kafka={"tls": {}, "sasl": {"username": "worker"}})
    assert "certificate" in cli("worker", check=2, env=env).stderr
