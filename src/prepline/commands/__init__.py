"""Using a release outside a load: its tables, and its learned steps on other rows. No lock is taken."""
