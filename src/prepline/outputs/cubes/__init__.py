"""Data cubes. `build` makes and updates the cuboids. `routing` answers queries from them, and is quick to import."""
