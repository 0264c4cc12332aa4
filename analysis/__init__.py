"""Reading curves, statistics, verdicts, plots and reports."""
