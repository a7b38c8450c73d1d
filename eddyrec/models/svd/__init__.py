"""The SVD family, and the ensemble of clusters that builds on it."""
