"""Questions that take several runs: all are variants of one experiment, compared."""
