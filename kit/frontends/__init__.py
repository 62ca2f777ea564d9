"""The command line, the workbench and reports."""
