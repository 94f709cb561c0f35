"""`hpc-lens check`."""

from hpc_lens.cli import options


def check(model: options.ModelFile) -> None:
    """Validate a model, list what was understood, and estimate the cost of a run."""
    from hpc_lens.products import description

    print(description.check(model))
