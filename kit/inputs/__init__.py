"""From what the user named (a model, a back end, shapes) to a plan that the worker can follow."""
