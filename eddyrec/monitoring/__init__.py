"""What operators see: lag, health, metrics and logs."""
