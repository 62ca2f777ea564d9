"""Optional parts. Running a model imports none of them."""
