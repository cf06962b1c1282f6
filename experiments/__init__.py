"""The command line, the pipeline behind `densekit run`, and its recipes."""
