"""The training loop, executors and the command line."""
