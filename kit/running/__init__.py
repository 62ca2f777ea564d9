"""What it takes to run a model or a workload: its process, its inputs, the ledger and the census."""
