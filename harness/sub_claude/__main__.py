"""`python -m sub_claude` is the `sub-claude` command."""

from sub_claude.cli.main import main

main()
