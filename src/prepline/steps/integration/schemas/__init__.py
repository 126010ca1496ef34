"""Schema matching: which columns of different sources mean the same, by their names and their values."""
