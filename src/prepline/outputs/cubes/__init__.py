"""Data cubes. `build` and `update` make the cuboids; `routing` answers from them, and is quick to import."""
