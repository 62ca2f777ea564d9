"""Ways to look at a recording: text, tables, plots, the workbench and reports."""
