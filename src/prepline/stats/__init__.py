"""Mathematics that steps, samples, summaries and profiles share."""
