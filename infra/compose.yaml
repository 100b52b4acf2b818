# One Kafka broker, Redis, a worker and the dashboard. Only the dashboard is published, and only on loopback.
#   PIPELINE=/folder/with/assayline.yaml docker compose -f infra/compose.yaml up --build
name: assayline

x-assayline: &assayline
  build:
    context: ..
    dockerfile: infra/Dockerfile
  init: true
  restart: unless-stopped
  environment:
    ASSAYLINE_KAFKA: kafka:9092
    ASSAYLINE_REDIS: redis://redis:6379/0
  volumes:
    - ${PIPELINE:?set it to the absolute path of the folder that holds assayline.yaml}:/pipeline:ro
  depends_on:
    kafka:
      condition: service_healthy
    redis:
      condition: service_healthy

services:
  worker:
    <<: *assayline
    command: [worker]
    # For the variables that api_key_env and webhook_env name.
    env_file:
      - path: ${PIPELINE}/.env
        required: false

  dashboard:
    <<: *assayline
    command: [serve, --host, 0.0.0.0, --allow-host, dashboard]
    ports:
      - 127.0.0.1:8765:8765
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8765/healthz', timeout=4)"]
      interval: 15s
      start_period: 30s

  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 0
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 0@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # A single broker can hold only one copy.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]
      interval: 15s
      start_period: 60s

  redis:
    image: redis:7.4
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

volumes:
  kafka:
  redis:
