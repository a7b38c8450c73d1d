"""What is stored: Redis keys, encodings and the fenced commit. No other code spells a key or an encoding."""
