"""The gates a record must pass. They know no Faust, Kafka or Redis."""
