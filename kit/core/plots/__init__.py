"""Ways to look at a recording: text, tables, plots and reports."""
