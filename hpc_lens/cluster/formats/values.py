"""What the readers do to a parameter's value or prior: its unit, its origin and its range."""

from dataclasses import replace

from hpc_lens.cluster.priors import Prior, Value
from hpc_lens.profiles.profile import Parameter


def is_radius(parameter: Parameter) -> bool:
    """Whether a file may also give it in kpc."""
    return parameter.unit == "arcsec" and parameter.low == 0


def scaled[Quantity: (float, Prior, Value)](value: Quantity, factor: float) -> Quantity:
    """A value or its prior in another unit."""
    if not isinstance(value, Prior):
        return value * factor
    start = None if value.start is None else value.start * factor
    value = replace(value, low=value.low * factor, high=value.high * factor, start=start)
    if value.kind == "gaussian":
        return replace(value, mean=value.mean * factor, sd=value.sd * factor)
    return value


def shifted(value: Value, offset: float) -> Value:
    """A value or its prior from another origin."""
    if not isinstance(value, Prior):
        return value + offset
    start = None if value.start is None else value.start + offset
    value = replace(value, low=value.low + offset, high=value.high + offset, start=start)
    return replace(value, mean=value.mean + offset) if value.kind == "gaussian" else value


def settled(value: Value, parameter: Parameter) -> Value:
    """An angle over a period or more becomes periodic, and an impossible start is dropped."""
    if not isinstance(value, Prior):
        return value
    if value.start is not None and not parameter.low <= value.start < parameter.high:
        value = replace(value, start=None)
    return value.folded(parameter.period)


def non_negative(value: Value, parameter: Parameter) -> Value:
    """A prior cut at zero, for a parameter that may be negative here but not in the file's code."""
    if isinstance(value, Prior) and parameter.low < 0 and value.low < 0:
        return replace(value, low=0.0)
    return value
