"""The GPU's back ends, its samplers and its memory cap."""
