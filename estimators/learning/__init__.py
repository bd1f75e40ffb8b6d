"""Learning what a model's physics leaves out, with no settings. docs/learning.md has the method.

The parts, in the order in which they work:

    problem      the model, its unknowns and the records, checked
    layers       where a function's hidden units go, and the shape of their weights' prior
    held         the model with its unknowns frozen at values that can be set
    passes       one run of the filter on that, and its slopes in the unknowns
    evidence     the weights' belief, and the prior that the data favour
    noise        the factors on Q and R that the data favour
    ridges       mixtures of a function's arguments that deserve units of their own
    pilot        a first run, which shows each function's size and range
    fitting      from there, rounds of passes, evidence and noise
    validation   prediction far ahead, on rows that were left out
    candidates   more cautious fits, for a model that is wrong elsewhere too
    blending     the mean of those and the physics that predicts best
    band         widening a function's band to what the folds and a bootstrap show
    contest      all those on one set of folds, the physics alone included
    choice       which of them to keep
    blind_spots  ways of writing a model that keep a function from being learned
    outcome      from that to models, beliefs and `findings`
    learned      `learn` and what it returns; `request` checks its arguments
    stream*      the same as the rows arrive, in a `DualFilter`
"""
