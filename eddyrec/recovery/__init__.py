"""What an operator does after something went wrong: replay dead letters, back up, restore and rebuild."""
