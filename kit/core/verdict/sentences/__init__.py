"""Findings in words. This comes last, and nothing reads these sentences again."""
