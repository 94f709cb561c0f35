"""`python -m hpc_lens` is the `hpc-lens` command."""

from hpc_lens.cli import main

main()
