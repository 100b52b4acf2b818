"""From selectors and counts to figures, intervals and guards. Knows no Kafka, Redis or Faust."""
