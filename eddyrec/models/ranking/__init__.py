"""From users to scores: queries, then candidates, then features, then the ranker."""
