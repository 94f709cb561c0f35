"""How the warm-up's modes lie to each other: which are one, and which jumps link."""

from itertools import combinations

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.sampling.hamiltonian import Tuning, discriminant, jump, likeliest_modes, point_at
from hpc_lens.sampling.target import Field

NEGLIGIBLE = 10.0  # a mode whose ln(mass) seems this far below another's is dropped
OVERLAP = 9.0  # the squared distance within which two modes are one
LINKED = 0.2  # the acceptance of jumps that is enough
TRIAL_JUMPS = 100


def travel(tuning: Tuning, positions: Floats, modes: Ints, circular: Bools) -> Bools:
    """For each pair of modes, whether a chain that was tuned for one spent a while in the other."""
    count = len(tuning.step)
    travelled = np.eye(count, dtype=bool)
    for chain, mode in enumerate(modes):
        glimpses = positions[:: 1 + len(positions) // 12, chain]
        found = likeliest_modes(tuning, glimpses, circular)
        travelled[mode] |= np.bincount(found, minlength=count) > 1
    return travelled | travelled.T


def merge(
    tuning: Tuning, modes: Ints, level: Floats, travelled: Bools, circular: Bools, drop: bool
) -> tuple[list[int], Ints]:
    """Merge the modes that overlap or that chains travel between, given each chain's mode and its
    mean log density.

    Returns the modes that are kept and each chain's index into those. That is -1 for a straggler,
    and in a mode that is dropped for want of mass.
    """
    mass = np.linalg.slogdet(tuning.factor)[1]
    mass += [np.median(level[modes == mode]) for mode in range(len(mass))]
    kept, fate = list[int](), np.full(len(mass), -1)
    for mode in np.argsort(-mass):
        near = [
            fate[other]
            for other in np.flatnonzero(fate >= 0).tolist()
            if travelled[mode, other] or discriminant(tuning, mode, other, circular)[1] < OVERLAP
        ]
        highest = level[modes == mode].max() == level.max()
        if near:
            fate[mode] = near[0]
        elif not drop or highest or mass[mode] > mass.max() - NEGLIGIBLE:
            fate[mode] = len(kept)
            kept.append(mode)
    modes = fate[modes]
    for mode in range(len(kept)):
        # A chain's mean log density scatters by at most sqrt(size / 2) within one mode.
        floor = np.median(level[modes == mode]) - 5 - 2 * np.sqrt(len(circular) / 2)
        modes[(modes == mode) & (level < floor)] = -1
    return kept, modes


def _are_linked(
    field: Field, tuning: Tuning, positions: Floats, mode: Ints, a: int, b: int
) -> bool:
    """Whether jumps between two modes are accepted often enough, from the lighter one."""
    for start, end in ((a, b), (b, a)):
        own = positions[mode == start]
        points = (point_at(field, u) for u in own[:: 1 + len(own) // TRIAL_JUMPS])
        odds = [jump(field, tuning, start, end, point)[1] for point in points]
        if np.exp(np.minimum(odds, 0)).mean() > LINKED:
            return True
    return False


def are_all_linked(field: Field, tuning: Tuning, positions: Floats, mode: Ints) -> bool:
    """Whether there are several modes, and jumps lead from any to any other."""
    group = np.arange(len(tuning.step))
    for a, b in combinations(range(len(group)), 2):
        if group[a] != group[b] and _are_linked(field, tuning, positions, mode, a, b):
            group[group == group[b]] = group[a]
    return len(group) > 1 and bool(np.all(group == group[0]))


def place_chains(positions: Floats, mode: Ints) -> tuple[Floats, Ints]:
    """Chains go on from where a trail ends. But each mode needs two, and stragglers restart."""
    walkers, modes = positions[-1].copy(), mode[-1].copy()
    for chain in range(len(modes)):
        counts = np.bincount(modes[modes >= 0], minlength=mode.max() + 1)
        if modes[chain] < 0 or (counts.min() < 2 < counts[modes[chain]]):
            modes[chain] = np.argmin(counts)
            own = positions[mode == modes[chain]]
            walkers[chain] = own[-1 - chain * len(own) // (2 * len(modes))]
    # Each mode in turn, since a run with fewer walkers takes the first chains.
    turns = [np.count_nonzero(modes[:chain] == own) for chain, own in enumerate(modes)]
    order = np.lexsort((modes, turns))
    return walkers[order], modes[order]
