"""Replays a log through the serving code, and reports how well it did."""
