"""A `potential` block and its `limit` block, as a halo."""

from dataclasses import replace

from hpc_lens.cluster.model import Halo
from hpc_lens.cluster.priors import Value
from hpc_lens.formats.draft import Draft, settled
from hpc_lens.formats.par.blocks import Block, Entry
from hpc_lens.formats.sky import degrees, to_offsets
from hpc_lens.formats.text import listing
from hpc_lens.profiles import from_lenstool, main_forms, profiles
from hpc_lens.profiles.profile import Parameter, Profile

NO_CUT = 1e8
"""Arcsec: a cut radius that moves no image by 1e-4 arcsec."""

SYNONYMS = {
    "profile": "profil", "x_center": "x_centre", "y_center": "y_centre", "zlens": "z_lens",
    "magnitude": "mag", "re": "core_radius", "eff_radius": "core_radius", "sigma_e": "v_disp",
    "x_center_wcs": "x_centre_wcs", "y_center_wcs": "y_centre_wcs", "rhos": "pmass",
    "identity": "nid",
}  # fmt: skip

OTHERS = {
    "profil", "nid", "z_lens", "mag", "x_centre_wcs", "y_centre_wcs", "ellip_pot", "phi", "theta",
    "rc_slope", "exponent", "exposant", "alpha", "n", "beta", "pmass",
}  # fmt: skip
"""Keywords that need not belong to any profile of ours."""


def _normalised(block: Block) -> Block:
    """The block under one spelling of each keyword, all of which must be known."""
    known = OTHERS | set(SYNONYMS)
    for profile in profiles().values():
        for parameter in profile.parameters:
            known.update(word.lower() for word in parameter.keywords)
    block.allow(
        known | {word + "_kpc" for word in known if "radius" in word or word in ("r200", "re")}
    )
    entries = []
    for entry in block.entries:
        stem, unit, _ = entry.keyword.partition("_kpc")
        entries.append(entry._replace(keyword=SYNONYMS.get(stem, stem) + unit))
    return replace(block, entries=entries)


def read_potential(draft: Draft, block: Block, limit: Block | None, default_id: str) -> Halo:
    """Add the halo to the draft."""
    block = _normalised(block)
    limits = _normalised(limit).entries if limit else []
    z_lens = block.get("z_lens")
    if z_lens is None or z_lens.number() <= 0:
        raise (z_lens or block).place.error("a potential needs a positive z_lens")
    profile, z = _choose_profile(block, [e for e in limits if e.integer()]), z_lens.number()
    nid = block.get("nid")
    name = draft.unique(nid.word(0) if nid else block.label or default_id)
    draft.places["halo", name] = block.place
    parameters: dict[str, Value] = {}
    for parameter in profile.parameters:
        value, entry = _value(draft, block, profile, parameter, z)
        spellings = _spellings(parameter)
        bound = next((e for e in reversed(limits) if e.keyword in spellings), None)
        if bound and (prior := bound.prior()):
            if bound.keyword.endswith("_kpc"):
                prior = draft.from_kpc(prior, z, bound.place)
            parameters[parameter.name] = settled(replace(prior, start=value), parameter)
            draft.places["halo", name, parameter.name] = bound.place
            continue
        if value is None:
            value = {"r_core": 0.0, "r_cut": NO_CUT}.get(parameter.name, parameter.default)
        if value is None:
            raise block.place.error(f"this {profile.name} potential needs {parameter.lenstool}")
        parameters[parameter.name] = value
        draft.places["halo", name, parameter.name] = (entry or block).place
    if block.number("profil", default=0) == 8:
        parameters["r_cut"] = NO_CUT
    draft.halos[name] = Halo(name, profile.name, z, parameters)
    return draft.halos[name]


def _spellings(parameter: Parameter) -> list[str]:
    words = [word.lower() for word in parameter.keywords]
    return words + [word + "_kpc" for word in words if parameter.unit == "arcsec"]


def _choose_profile(block: Block, limits: list[Entry]) -> Profile:
    """LENSTOOL tells a profile's forms apart by the keywords that are set or free."""
    entry = block.get("profil")
    if entry is None:
        raise block.place.error("a potential needs a `profil` number")
    code = 81 if entry.integer() == 8 else entry.integer()
    free = {e.keyword.removesuffix("_kpc") for e in limits}
    numeric = (e for e in block.entries if e.keyword != "nid" and not e.keyword.endswith("_wcs"))
    given = {e.keyword.removesuffix("_kpc") for e in numeric if 0 < abs(e.number()) < 1e300}
    profile = from_lenstool(code, given | free)
    if profile is None:
        known = {f"{main.lenstool} ({main.name})" for main in main_forms().values()}
        raise entry.place.error(
            f"profile {code} is not supported; these are: {listing(sorted(known), 30)}"
        )
    main = main_forms()[profile.name]

    def takes(form: Profile) -> set[str]:
        return {word.lower() for p in form.parameters for word in p.keywords}

    # bestopt.par gives every derived quantity a value. The limits show which ones were sampled.
    sampled = free & set().union(*map(takes, (main, *main.forms)))
    if not sampled <= takes(profile):
        profile = next((f for f in (*main.forms, main) if sampled <= takes(f)), profile)
    for bound in limits:
        word = bound.keyword.removesuffix("_kpc")
        if word not in takes(profile) and (
            word in sampled
            or word
            in ("z_lens", "ellip_pot", "x_centre_wcs", "y_centre_wcs", *(profile.neutral or ()))
        ):
            raise bound.unsupported(f"a limit on this parameter of profile {profile.name}")
    for word, allowed in (profile.neutral or {}).items():
        if (setting := block.get(word)) and setting.number() not in allowed:
            raise setting.unsupported(f"a value of {setting.word(0)} for profile {profile.name}")
    return profile


def _value(
    draft: Draft, block: Block, profile: Profile, parameter: Parameter, z: float
) -> tuple[float | None, Entry | None]:
    """A parameter's value in the potential block, and the entry that gives it."""
    spellings = _spellings(parameter)
    kpc = block.get(*(word for word in spellings if word.endswith("_kpc")))
    if kpc and 0 < abs(kpc.number()) < 1e300:  # The kpc value wins. DBL_MAX means unset.
        return draft.from_kpc(kpc.number(), z, kpc.place), kpc
    entry = block.get(*spellings, f"{parameter.lenstool}_wcs")
    if entry and entry.keyword.endswith("_kpc"):
        entry = block.get(*(word for word in spellings if not word.endswith("_kpc"))) or entry
    if entry and entry.keyword.endswith("_wcs"):
        if draft.reference is None:
            raise entry.place.error(f"{entry.keyword} needs a `reference` in the runmode block")
        angle = degrees(entry.word(0), parameter.name == "x", entry.place)
        return float(to_offsets(angle, angle, draft.reference)[parameter.name == "y"]), entry
    value = entry.number() if entry and entry.number() < 1e300 else None
    if parameter.name == "ellipticity" and not value and block.number("ellip_pot", default=0):
        entry = block.get("ellip_pot")
        assert entry is not None
        if profile.potential_ellipticity is None:
            raise entry.unsupported(f"this keyword with profile {profile.name}")
        return profile.potential_ellipticity(entry.number()), entry
    if (
        parameter.name == "gamma"
        and entry is None
        and (entry := block.get("ellipticite", "ellipticity"))
    ):
        return entry.number(), entry
    return (parameter.default if value is None else value), entry
