"""Looks inside another process's heap: its ledger, a census of it, and who allocated its blocks."""
