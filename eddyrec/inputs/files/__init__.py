"""Reads events, items and users from files of any size, a chunk at a time."""
