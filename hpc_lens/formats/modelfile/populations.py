"""[members] and [populations.NAME]: catalogues, kinematics and scaling relations."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hpc_lens.cluster.aperture import projection_squared
from hpc_lens.cluster.members import HYPERPARAMETERS
from hpc_lens.cluster.model import Galaxy, Population
from hpc_lens.cluster.priors import Value
from hpc_lens.cluster.validation import CUT_SLOPES, SLOPES, typical
from hpc_lens.formats import catalogues
from hpc_lens.formats.columns import Table
from hpc_lens.formats.draft import Draft, free_brightest, mean_aperture
from hpc_lens.formats.modelfile.schema import PopulationTable
from hpc_lens.formats.text import Place, as_float, quote, suggest
from hpc_lens.formats.tomlfile import Document
from hpc_lens.formats.values import scaled

DEFAULTS: dict[str, Value] = {"alpha": 0.25, "gamma": 0.2, "r_core_ref": 0.01, "beta_core": 0.5}
"""Faber and Jackson's slope, and the mass-to-light tilt and cores of Bergamini et al. (2021)."""

MATCH = 1.0
"""Arcsec within which a dispersion that has no id must lie of exactly one galaxy."""


def read_population(
    draft: Draft, document: Document, keys: tuple[str, ...], table: PopulationTable, z: float | None
) -> None:
    name, place = keys[-1], document.place(*keys)
    old = draft.populations.get(name)
    if old is None:
        for key, value in ("file", table.file), ("mag_ref", table.mag_ref), ("z", table.z or z):
            if value is None:
                hint = suggest(name, draft.populations)
                raise place.error(f"population {quote(name)} needs `{key}`{hint}")
    population = old or Population(name, z or 0.0, 0.0, (), DEFAULTS)
    draft.places["population", name] = place
    for key in table.model_fields_set:
        draft.places["population", name, key.removesuffix("_kpc")] = document.place(*keys, key)
    settings = ("z", "mag_ref", "aperture", "tolerance", "r_eff_ref", "scatter_unit")
    population = replace(population, **table.model_dump(include=set(settings), exclude_none=True))
    galaxies = _read_galaxies(draft, document, keys, table, list(population.galaxies))
    aperture = population.aperture
    if table.aperture is None and (table.file or table.kinematics):
        aperture = mean_aperture(galaxies) or aperture
    parameters = _read_relations(draft, table, population)
    if (
        "plane_a" in parameters
        and table.r_eff_ref is None
        and "plane_a" not in population.parameters
    ):
        raise place.error("the fundamental plane needs `r_eff_ref`, the reference galaxy's r_eff")
    population = replace(
        population, galaxies=tuple(galaxies), parameters=parameters, aperture=aperture
    )
    if old and old.aperture is None and aperture and table.sigma_ref is None:
        population = _within_aperture(draft, population, place)
    draft.populations[name] = population


def _read_relations(
    draft: Draft, table: PopulationTable, population: Population
) -> dict[str, Value]:
    given = {name: value for name in HYPERPARAMETERS if (value := getattr(table, name)) is not None}
    for name in "r_core_ref", "r_cut_ref":
        if (value := getattr(table, f"{name}_kpc")) is not None:
            place = draft.places["population", population.id, name]
            if name in given:
                raise place.error(f"{name} is given twice")
            given[name] = draft.from_kpc(value, population.z, place)
    # A new choice of slope takes the place of the inherited one.
    replaced: set[str] = set()
    for choices in SLOPES, CUT_SLOPES:
        if chosen := [choice for choice in choices if given.keys() & choice]:
            replaced.update(*(choice for choice in choices if choice not in chosen))
    kept = {name: value for name, value in population.parameters.items() if name not in replaced}
    return kept | given


def _within_aperture(draft: Draft, population: Population, place: Place) -> Population:
    """LENSTOOL's fiducial sigma_ref as the dispersion that an aperture sees, by Eq. 17."""
    values = dict(population.parameters)
    core, cut = (typical(values[name]) for name in ("r_core_ref", "r_cut_ref"))
    if not (0 <= core < cut and population.aperture and population.aperture > 0):
        return population  # Validation names the fault.
    radii = np.array([[max(core, 1e-6 * cut)], [cut]]) / population.aperture
    factor = float(np.sqrt(projection_squared(*radii))[0])
    values["sigma_ref"] = scaled(values["sigma_ref"], factor)
    remark = f'sigma_ref is now the dispersion within {population.aperture:g}", so its '
    draft.notes.append(place.note(remark + f"inherited prior was multiplied by {factor:.3f}"))
    return replace(population, parameters=values)


def _read_galaxies(
    draft: Draft,
    document: Document,
    keys: tuple[str, ...],
    table: PopulationTable,
    galaxies: list[Galaxy],
) -> list[Galaxy]:
    if table.file is not None:
        rows = catalogues.read_members(document.place(*keys, "file").file(table.file))
        draft.notes += catalogues.unread_columns(rows, catalogues.MEMBERS)
        galaxies = catalogues.galaxies_of(rows, draft.reference, "either", table.aperture)
        for row, galaxy in enumerate(galaxies):
            draft.places["galaxy", galaxy.id] = rows.place(row)
    if table.kinematics is not None:
        rows = catalogues.read_kinematics(
            document.place(*keys, "kinematics").file(table.kinematics)
        )
        galaxies = _measured(draft, galaxies, rows, table.aperture)
    ids = {galaxy.id for galaxy in galaxies}
    excluded = {find_galaxy(name, ids, document.place(*keys, "exclude")) for name in table.exclude}
    galaxies = [galaxy for galaxy in galaxies if galaxy.id not in excluded]
    if isinstance(table.free, list):
        free = {find_galaxy(name, ids, document.place(*keys, "free")) for name in table.free}
        return [replace(galaxy, free=galaxy.id in free) for galaxy in galaxies]
    return galaxies if table.free is None else free_brightest(galaxies, table.free)


def find_galaxy(name: str, ids: Collection[str], place: Place) -> str:
    """The galaxy's own id. Programs turn 7 into 7.0 or 007, so one equal number will do."""
    if name in ids:
        return name
    number = as_float(name)
    equal = [] if number is None else [other for other in ids if as_float(other) == number]
    if len(equal) != 1:
        raise place.error(f"there is no member {quote(name)}{suggest(name, ids)}")
    return equal[0]


def _measured(
    draft: Draft, galaxies: list[Galaxy], table: Table, aperture: float | None
) -> list[Galaxy]:
    table.finite("sigma")
    if "id" in table:
        ids = {galaxy.id for galaxy in galaxies}
        owners = draft.owners()
        for row, name in enumerate(table["id"]):
            if name in owners and name not in ids:
                cause = f"{quote(name)} is in another population, {owners[name].id}"
                raise table.error(row, cause)
        names = [find_galaxy(name, ids, table.place(row)) for row, name in enumerate(table["id"])]
    else:
        names, centres = [], np.array([galaxy.x + 1j * galaxy.y for galaxy in galaxies])
        for row, (x, y) in enumerate(
            zip(*catalogues.positions(table, draft.reference), strict=True)
        ):
            near = np.flatnonzero(abs(centres - complex(x, y)) < MATCH)
            if len(near) != 1:
                cause = f'{len(near)} members are within {MATCH:g}" of this position; give an id'
                raise table.error(row, cause)
            names.append(galaxies[near[0]].id)
    measured = {}
    for row, kinematics in enumerate(catalogues.kinematics_of(table, aperture)):
        if names[row] in measured:
            raise table.error(row, f"duplicate id: galaxy {quote(names[row])} is measured twice")
        measured[names[row]] = kinematics
        draft.places["galaxy", names[row], "kinematics"] = table.place(row)
    return [replace(g, kinematics=measured.get(g.id, g.kinematics)) for g in galaxies]
