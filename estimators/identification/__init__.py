"""System identification with no physics known: a linear model, and networks for the rest."""
