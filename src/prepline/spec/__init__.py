"""The pipeline file: its models and its errors."""
