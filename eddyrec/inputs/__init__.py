"""Turns records, frames and files into valid events and items, or says why not."""
