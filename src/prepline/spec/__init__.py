"""The pipeline file: its models and its faults."""
