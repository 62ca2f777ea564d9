"""The verdict: a pure function of a recording. docs/method.md gives the reasoning."""
