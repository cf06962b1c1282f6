"""`python -m densekit`, which is also how Lightning starts further ranks."""

from densekit.experiments.cli import main

main()
