"""The jobs that the command line and notebooks share: run, select, predict and the demo."""
