"""The local stack: real Kafka and Redis with no Docker and no root."""
