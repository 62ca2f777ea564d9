"""The exit statuses of the commands."""

NO_LEAK = 0
LEAK = 1
WRONG_INPUT = 2
UNDECIDED = 3

DONE = NO_LEAK  # of a command that gives no verdict
