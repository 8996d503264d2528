"""`./x bench`: tokenloom beside its peers, in one run, with the outputs checked to agree."""
