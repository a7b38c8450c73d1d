"""Kafka and Faust: topics, the agents of each stage, and the producer."""
