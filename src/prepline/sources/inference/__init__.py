"""Type inference: from text to typed values, for every kind of source, by SQL over a relation of text."""
