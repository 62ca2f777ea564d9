"""The parent's side of a run: it steers a subject through the phases, and records what the probes read."""
