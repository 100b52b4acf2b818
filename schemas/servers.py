"""Where the servers are, and settings for reaching Kafka. Addresses and passwords come from the environment."""

import os
from pathlib import Path
from typing import Literal, Self

import platformdirs
from pydantic import Field, field_validator, model_validator

from assayline.schemas.base import Location, Settings, not_left_empty
from assayline.schemas.errors import UserError


def stack_folder() -> Path:
    return Path(os.environ.get("ASSAYLINE_STACK") or platformdirs.user_state_path("assayline") / "stack")


def address(variable: Literal["ASSAYLINE_KAFKA", "ASSAYLINE_REDIS"]) -> str:
    """The variable's value, or else what the running local stack wrote down for it."""
    if given := os.environ.get(variable, "").strip():
        return given
    try:
        return dict(line.split("=", 1) for line in (stack_folder() / "env").read_text().split())[variable]
    except FileNotFoundError:
        raise UserError(
            f"{variable} is not set and the local stack is not running. Start it with `assayline stack up`, "
            "or read the output of `assayline run` with --from DIR"
        ) from None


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

    _named = field_validator("tls", "sasl", mode="before")(not_left_empty)

    @model_validator(mode="after")
    def _key_needs_certificate(self) -> Self:
        if self.tls and self.tls.key_file and not self.tls.cert_file:
            raise ValueError("tls.key_file needs tls.cert_file")
        return self
