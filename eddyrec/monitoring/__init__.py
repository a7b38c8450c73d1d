"""What operators see: heartbeats, lag, health, metrics and logs."""
