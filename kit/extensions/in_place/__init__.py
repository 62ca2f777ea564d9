"""Measures a function in the process that called the kit, such as a notebook's kernel that has a model loaded.

The recording grows with every step, so it must be kept elsewhere. The roles are therefore turned round: the caller's
process does what a worker does, and a second process, the conductor, runs the protocol and gives it its commands.
"""
