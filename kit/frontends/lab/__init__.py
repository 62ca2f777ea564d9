"""The workbench, in ipywidgets. Its controls only build calls to the library."""
