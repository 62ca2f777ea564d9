"""The inputs that a run makes: their shapes, their values and their order."""
