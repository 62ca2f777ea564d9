"""Starts and ends the kit's worker and the user's programs, and makes their environments."""
