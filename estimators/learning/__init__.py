"""Learning what a model's physics leaves out, with no settings. docs/learning.md has the method.

problem      the model, its unknowns and the records, checked
layers       where a function's hidden units go, and the shape of their weights' prior
passes       one run of the filter with the unknowns held, and its slopes in them
evidence     the weights' belief, and the prior that the data favour
noise        the factors on Q and R that the data favour
fitting      a pilot run, and then rounds of those three
validation   prediction far ahead, on rows that were left out
choice       which candidate to keep, the physics alone included
learned      `learn`, and what it returns
"""
