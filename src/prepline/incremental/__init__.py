"""`append`, `merge` and `history`: rows are staged as they were read, and merged there, before any step."""
