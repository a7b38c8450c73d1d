"""`eddyrec serve`: the HTTP API, as a thin caller of `Client`."""
