"""The data-quality dashboard, and the shell of every page that prepline writes."""
