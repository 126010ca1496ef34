"""What a run reads and what it keeps for the next: sources, the catalog, and each table's state."""
