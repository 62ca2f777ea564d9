"""The parent's side of a run: it starts a worker, steers it through the phases, and records what it measures."""
