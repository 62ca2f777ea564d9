"""The parts written in C, which are compiled on first use."""
