"""Somebody's own program: a server that the kit drives, or a command or a process that it watches."""
