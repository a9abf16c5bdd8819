"""From many inputs to their output files: tasks, output names, locks and growing tables."""
