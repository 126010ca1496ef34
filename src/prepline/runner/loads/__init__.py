"""`append`, `merge` and `history`: rows are kept as they were read, and merged there, before any step.

Kept rows belong to a *unit*: one file, or a whole database source or table. A unit is what can be read again
and compared with what was kept of it.
"""
