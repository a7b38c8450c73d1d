"""What several models share about items and conditions, and the tables that they count in."""
