"""A run as text, as a page, as a notebook, or as a script that reproduces it."""
