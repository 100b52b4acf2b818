"""The multi-pass judge and its calibration. Knows no Faust, Kafka or Redis."""
