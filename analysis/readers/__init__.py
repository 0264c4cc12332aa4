"""From run folders and other codebases' logs to the data model."""
