"""What operators see: the page, its API, Prometheus metrics and the health check."""
