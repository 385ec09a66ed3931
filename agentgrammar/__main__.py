"""`python -m agentgrammar` is the `agentgrammar` command."""

from agentgrammar.cli import main

if __name__ == "__main__":
    main()
