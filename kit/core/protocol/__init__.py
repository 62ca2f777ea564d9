"""Steers a subject through the phases, or watches one, and records what the probes read."""
