"""What a table holds: its columns' distributions and faults, and how the columns bear on each other."""

from prepline.profiling.findings import ColumnProfile, Profile
from prepline.profiling.table import profile_rows

__all__ = ["ColumnProfile", "Profile", "profile_rows"]
