"""Item and user splitting: where context changes ratings, an item or a user becomes two."""
