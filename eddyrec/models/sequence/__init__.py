"""The sequence model, apart from what needs torch."""
