"""Record linkage: which rows of a relation stand for the same thing.

`resolve` drives the parts in this order: `records` (the values made comparable), `blocking` (which pairs are
compared), `training` and `mixture` (fitting the model), `model` (scoring pairs) and `clusters` (entities and ids).
"""
