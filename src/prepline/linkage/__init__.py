"""Record linkage: which rows of a relation stand for the same thing.

`resolve` drives the parts in this order: `records` (who is who, and the values made comparable), `blocking`
and `candidates` (which pairs are looked at), `training` and `mixture` (what agreement is worth), `screening`
and `scoring`, `clusters`, and `identity` (ids that last). Only `backend` knows what Splink runs on.
"""
