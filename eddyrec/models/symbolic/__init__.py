"""Modal symbolic profiles, and the nearest-neighbour methods that they are compared with."""
