"""The auditing agent, its tools and its controls. Knows no Faust, Kafka or Redis."""
