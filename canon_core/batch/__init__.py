"""Processes directories of assets: `run` plans the tasks, workers execute them, and `database` stores the results."""
