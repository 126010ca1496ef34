"""From text to typed values, for every kind of source. The rules are SQL over a relation of text."""
