"""What a table holds: its columns' distributions and problems, and how the columns are related."""

from prepline.profiling.findings import ColumnProfile, Profile
from prepline.profiling.table import profile_rows

__all__ = ["ColumnProfile", "Profile", "profile_rows"]
