"""The stages as plain functions. Faust agents call them with Redis behind, and `Recommender` with memory."""
