"""What is kept out of a recording."""
