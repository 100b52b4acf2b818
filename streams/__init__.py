"""Moving records: files, Kafka lanes and topics, and the tables in Redis."""
