"""The exit statuses of the commands."""

BOUNDED = 0
GROWS = 1  # with no limit in sight, or past the budget
WRONG_INPUT = 2
UNDECIDED = 3

DONE = BOUNDED  # of a command that gives no verdict
