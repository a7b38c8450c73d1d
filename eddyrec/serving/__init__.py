"""The one path by which lists are computed on request, and the replica that it runs on outside the workers."""
