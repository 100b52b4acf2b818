"""Settings for reaching Kafka. Addresses and passwords come from the environment."""

from typing import Literal, Self

from pydantic import Field, model_validator

from assayline.schemas.base import Location, Settings


class Tls(Settings):
    ca_file: Location | None = None
    """The certificate authority, where the system's own do not cover the brokers."""
    cert_file: Location | None = None
    """A client certificate, for brokers that ask for one."""
    key_file: Location | None = None
    """The client certificate's key."""


class Sasl(Settings):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """How to log in."""
    username: str
    """The user to log in as."""
    password_env: str = "ASSAYLINE_KAFKA_PASSWORD"
    """The environment variable that holds the password."""


class KafkaConfig(Settings):
    partitions: int = Field(4, ge=1, le=1024)
    """Partitions of the candidates and output topics, when Assayline creates them."""
    shards: int = Field(4, ge=1, le=1024)
    """How many workers can share the suites. Fixed when the pipeline is first started."""
    replication: int | None = Field(None, ge=1)
    """Copies of each partition. Default: 3, or the number of brokers if that is less."""
    compression: Literal["gzip", "snappy", "lz4", "zstd"] | None = None
    """How to compress what Assayline writes."""
    tls: Tls | None = None
    """Turns TLS on; `{}` uses the system's certificate authorities."""
    sasl: Sasl | None = None
    """Turns SASL on."""

    @model_validator(mode="after")
    def _key_needs_certificate(self) -> Self:
        if self.tls and self.tls.key_file and not self.tls.cert_file:
            raise ValueError("tls.key_file needs tls.cert_file")
        return self
