"""What is kept of each user, and how events change it."""
