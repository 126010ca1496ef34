"""The searches behind `discretize`. Each gives the cuts of every level of a hierarchy, coarsest first."""
