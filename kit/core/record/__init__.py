"""What a run measured, as typed records, and the file that holds them. docs/recording-format.md describes the file."""
