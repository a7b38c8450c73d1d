"""Models that learn from each event, and from nothing else."""
