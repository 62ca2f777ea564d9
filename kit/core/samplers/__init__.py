"""What can be read of a process from outside: /proc, cgroups, tmpfs and the GPU."""
