"""A cluster model while it is being read: what each format fills in, and how it is finished."""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple, cast, get_args

import numpy as np

from hpc_lens.cluster.formats.catalogues import ImageCatalogue, Sighting
from hpc_lens.cluster.formats.values import scaled
from hpc_lens.cluster.inert import NOT_USED, without_inert
from hpc_lens.cluster.model import (
    ClusterModel,
    Cosmology,
    Family,
    Galaxy,
    Halo,
    Population,
    TermData,
)
from hpc_lens.cluster.priors import Prior, Value
from hpc_lens.cluster.validation import (
    RESERVED,
    ModelError,
    Subject,
    check_cosmology,
    typical,
    validate,
)
from hpc_lens.engines.protocol import CriticalPoint, SourceMode
from hpc_lens.errors import InputError
from hpc_lens.io.sky import Reference
from hpc_lens.io.text import Place, listing, quote, respelt, suggest
from hpc_lens.lensing.distances import angular_distance
from hpc_lens.profiles.profile import ARCSEC
from hpc_lens.runtime.output import AnyPath

SAME_REDSHIFT = 1e-3
"""Spectra of one source's images may differ by this much. The family takes their median."""


class MissingImagesError(InputError):
    """The image catalogue that a model names is not there."""

    rest: ClusterModel
    """The model without its images."""


class Redshift(NamedTuple):
    """What a model file says of a family's redshift. A string names another family."""

    name: str
    """The family, or one of its images."""
    value: Value | str
    place: Place
    strict: bool = False
    """Whether it is an error that the catalogue has no such family."""


@dataclass
class Draft:
    path: Path
    reference: Reference | None = None
    cosmology: Cosmology = field(default_factory=Cosmology)
    halos: dict[str, Halo] = field(default_factory=dict)
    populations: dict[str, Population] = field(default_factory=dict)
    images: ImageCatalogue = field(default_factory=ImageCatalogue)
    excluded: dict[str, Place] = field(default_factory=dict)
    """The ids of images and families to leave out."""
    redshifts: list[Redshift] = field(default_factory=list)
    critical_points: list[CriticalPoint] = field(default_factory=list)
    terms: dict[str, TermData] = field(default_factory=dict)
    source: SourceMode | None = None
    extra_error: Value = 0.0
    lost_penalty: float | None = None
    extent: tuple[float, float, float, float] | None = None
    notes: list[str] = field(default_factory=list)
    places: dict[Subject, Place] = field(default_factory=dict)
    """Where each part was written, for the messages of validation."""
    model_error: bool = True
    strict: bool = False
    """Whether what `path` says to no effect is refused. Other programs' files get a note."""
    _missing: InputError | None = None
    _scales: dict[tuple[Cosmology, float], float] = field(default_factory=dict)
    _repeats: Counter[str] = field(default_factory=Counter)

    def set_cosmology(self, values: Mapping[str, Value], curvature: float) -> None:
        """As in LENSTOOL and BayesLens, a universe that starts with no `curvature` stays flat."""
        omega_x = None if abs(curvature) < 1e-9 else values["omega_x"]
        self.cosmology = replace(Cosmology(**values), omega_x=omega_x)

    def from_kpc[Q: (float, Prior, Value)](self, radius: Q, z: float, place: Place) -> Q:
        """A radius in arcsec, at the starting cosmology."""
        c = self.cosmology
        if (c, z) not in self._scales:
            with self._located():
                check_cosmology(c)
            omega_x = 1 - typical(c.omega_m) if c.omega_x is None else c.omega_x
            vector = np.array([typical(v) for v in (c.H0, c.omega_m, omega_x, c.w, c.wa)])
            distance = angular_distance(vector, z) if 1e-6 < z < 1e6 else 0.0
            if not 0 < distance < math.inf:
                raise place.error(f"this cosmology gives no distance to z = {z:g}, to convert kpc")
            self._scales[c, z] = ARCSEC / (1000 * distance)
        return scaled(radius, self._scales[c, z])

    def find_images(self, locate: Callable[[], Path]) -> None:
        """A missing file is reported last, since another may yet take its place."""
        try:
            path, self._missing = locate(), None
        except InputError as error:
            path, self._missing = None, error
        self.images = replace(self.images, path=path)

    def owners(self) -> dict[str, Population]:
        """Each galaxy's population, by the galaxy's id."""
        return {galaxy.id: p for p in self.populations.values() for galaxy in p.galaxies}

    def unique(self, wanted: str, *taken: Container[str]) -> str:
        """An id that is not taken: by default, by any halo or population."""
        name = wanted
        while any(name in names for names in taken or (self.halos, self.populations, RESERVED)):
            self._repeats[wanted] += 1
            name = f"{wanted}_{self._repeats[wanted] + 1}"
        return name

    def override(self, images: AnyPath | None, error: float | None, source: str | None) -> None:
        """Take the images, their error or the source mode from the caller instead of the file."""
        if images is not None:
            self.images, self._missing = replace(self.images, path=images), None
            self.strict, self.excluded = False, {}
            self.redshifts = [redshift._replace(strict=False) for redshift in self.redshifts]
        if error is not None:
            if not 0 < error < math.inf:
                raise InputError(f"the position error must be positive, not {error:g}")
            self.images, self.extra_error = replace(self.images, error=error), 0.0
        if source is not None:
            mode = respelt(source)
            if mode not in get_args(SourceMode):
                modes = ", ".join(get_args(SourceMode))
                raise InputError(f"there is no source mode {quote(source)}; choose from {modes}")
            self.source = cast(SourceMode, mode)

    def finish(self) -> ClusterModel:
        """Read the images, and validate the whole."""
        sightings = self.images.read(self.reference, self.notes)
        families = () if self._missing else self._families(self._kept(sightings))
        model = ClusterModel(
            self.reference or (0.0, 0.0),
            tuple(self.halos.values()),
            tuple(self.populations.values()),
            families,
            tuple(self.critical_points),
            self.cosmology,
            self.source or ClusterModel.source,
            self.extra_error,
            self.lost_penalty,
            self.extent,
            terms=self.terms,
            model_error="default" if self.model_error else "off",
            source_is_default=self.source is None,
        )
        with self._located():
            validate(model)
        model, remarks = without_inert(model)
        for subject, remark in (remarks | self._unused_measurements(model)).items():
            place = self._place(subject)
            own = subject in self.places and place.path == self.path
            if own and self.strict and not self._missing:
                raise place.error(remark)
            self.notes.append(place.note(remark + NOT_USED))
        model = replace(model, notes=tuple(self.notes))
        if self._missing:
            error = MissingImagesError(str(self._missing))
            error.rest = model
            raise error
        return model

    def _unused_measurements(self, model: ClusterModel) -> dict[Subject, str]:
        """Only differences within a family count, so a single flux or delay says nothing."""
        remarks: dict[Subject, str] = {}
        for family in model.families:
            for name, what, remedy in (
                ("mag", "flux", ""),
                ("delay", "delay", "; give the image that it was timed against 0, with error 0"),
            ):
                measured = [image.id for image in family.images if getattr(image, name)]
                if len(measured) == 1 and (remedy or len(family.images) > 1):
                    cause = (
                        f"the {what} of {measured[0]} has no effect: it is its family's only one"
                    )
                    if remedy:
                        raise self._place(("image", measured[0])).error(cause + remedy)
                    remarks["image", measured[0], name] = cause
        errors = {image.mag[1] for image in model.images if image.mag}
        if ("mag_error",) in self.places and model.images and self.images.mag_error not in errors:
            remarks[("mag_error",)] = "mag_error has no effect: no image has a `mag` that lacks one"
        return remarks

    def _place(self, subject: Subject) -> Place:
        """Where a part was written, or else the nearest part around it."""
        around = (subject[:end] for end in range(len(subject), 0, -1))
        return next((self.places[s] for s in around if s in self.places), Place(self.path))

    @contextmanager
    def _located(self) -> Iterator[None]:
        """Give a mistake that validation finds its file and line."""
        try:
            yield
        except ModelError as error:
            raise self._place(error.subject).error(str(error)) from None

    def _kept(self, sightings: list[Sighting]) -> list[Sighting]:
        """Without those that are excluded. A family that goes takes its redshift with it."""
        if not self.excluded:
            return sightings
        family = {s.image.id: s.family for s in sightings} | {s.family: s.family for s in sightings}
        for name, place in self.excluded.items():
            if name not in family:
                hint = _hint(name, family) or suggest(name, family)
                raise place.error(f"there is no image or family {quote(name)} to exclude{hint}")
        kept = [s for s in sightings if self.excluded.keys().isdisjoint((s.image.id, s.family))]
        left = {s.family for s in kept}
        gone = {
            name: own for name, own in family.items() if name in self.excluded or own not in left
        }
        self.redshifts = [
            z._replace(name=gone.get(z.name, z.name))
            for z in self.redshifts
            if z.name not in gone or gone[z.name] in left
        ]
        self.notes.append(f"excluded: {listing(self.excluded)}")
        return kept

    def _families(self, sightings: list[Sighting]) -> tuple[Family, ...]:
        groups: dict[str, list[Sighting]] = {}
        for sighting in sightings:
            groups.setdefault(sighting.family, []).append(sighting)
            self.places["image", sighting.image.id] = sighting.place
            self.places.setdefault(("family", sighting.family), sighting.place)
        redshifts: dict[str, Value | str] = {name: _redshift(rows) for name, rows in groups.items()}
        names = {s.image.id: s.family for s in sightings} | {name: name for name in groups}
        # LENSTOOL takes 4.0 for 4.1, as any id that differs in its last character. We do not take
        # 12, which may be a family that was commented out, for 1a.
        roots = {(s.image.id[:-1], s.image.id.isdigit()): s.family for s in sightings}

        def find(name: str, strict: bool) -> str | None:
            return names.get(name) or (None if strict else roots.get((name[:-1], name.isdigit())))

        absent: dict[str, Place] = {}
        for name, value, place, strict in self.redshifts:
            family = find(name, strict)
            if family is None:
                if strict:
                    hint = _hint(name, names) or suggest(name, groups)
                    raise place.error(f"there is no family {quote(name)}{hint}")
                absent[name] = place
                continue
            measured = _redshift(groups[family])
            if isinstance(value, str):
                if (leader := find(value, strict)) is None:
                    cause = f"there is no family {quote(value)} to share its redshift with {name}"
                    raise place.error(cause + _hint(value, names))
                if strict and leader == family:
                    raise place.error(f"family {quote(name)} cannot share its own redshift")
                value = leader
            elif measured and isinstance(value, Prior) and value.start is None:
                value = replace(value, start=measured)
            if measured and not strict and value != measured:
                self.notes.append(place.note(f"replaces z = {measured:g} of family {family}"))
            if value != family:
                earlier = self.places.get(("family", family, "z"))
                if earlier and earlier.path == place.path and redshifts[family] != value:
                    cause = f"family {quote(family)} has two redshifts: here and on line"
                    raise place.error(f"{cause} {earlier.line}")
                redshifts[family] = value
                self.places["family", family, "z"] = place
        for name, place in list(absent.items()):
            if near := _near_match(name, names):
                cause = f"no image is called {quote(name)}{_hint(name, names)}"
                if redshifts[names[near]] == 0:
                    raise place.error(f"family {quote(names[near])} has no redshift, since {cause}")
                self.notes.append(absent.pop(name).note(f"this redshift is not used: {cause}"))
        if absent and groups:
            self.notes.append(f"redshifts are given for families with no images: {listing(absent)}")
        for name, z in redshifts.items():
            if z == 0:
                raise groups[name][0].place.error(
                    f"family {quote(name)} has no redshift: give it here, or give its prior in the "
                    "model (`z_m_limit` in a .par file, [redshifts] in TOML)"
                    + (f". These names there match no image: {listing(absent)}" if absent else "")
                )
        return tuple(
            Family(name, _leader(name, redshifts), tuple(row.image for row in rows))
            for name, rows in groups.items()
        )


def _near_match(name: str, known: Iterable[str]) -> str | None:
    """An id that differs in punctuation, letter case or leading zeros alone, as 50.a from 50a.

    Failing that, one that also differs in its last part, which counts the family's images.
    """

    def parts(word: str) -> list[str]:
        return [part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", word.lower())]

    wanted, spelt = parts(name), {other: parts(other) for other in known}
    same = (other for other, own in spelt.items() if own == wanted)
    siblings = (other for other, own in spelt.items() if own[:-1] == wanted[:-1] != [])
    return next(same, None) or next(siblings, None)


def _hint(name: str, known: Iterable[str]) -> str:
    return f"; did you mean {quote(near)}?" if (near := _near_match(name, known)) else ""


def _redshift(rows: list[Sighting]) -> float:
    for row in rows:
        if not abs(row.z - rows[0].z) <= SAME_REDSHIFT:
            raise row.place.error(
                f"family {quote(row.family)} has two redshifts: {rows[0].z:g} for image "
                f"{rows[0].image.id} and {row.z:g} for image {row.image.id}"
            )
    return median(row.z for row in rows)


def _leader(name: str, redshifts: dict[str, Value | str]) -> Value | str:
    """A family's redshift, or the family at the end of its chain of links."""
    z, seen = redshifts[name], {name}
    while isinstance(z, str) and z not in seen and isinstance(redshifts.get(z), str):
        seen.add(z)
        z = redshifts[z]
    return z


def free_brightest(galaxies: list[Galaxy], count: int) -> list[Galaxy]:
    """Let the brightest of the unmeasured galaxies scatter, and no others. -1 means all."""
    unmeasured = sorted((g for g in galaxies if g.kinematics is None), key=lambda g: (g.mag, g.id))
    chosen = {galaxy.id for galaxy in unmeasured[: None if count == -1 else count]}
    return [replace(galaxy, free=galaxy.id in chosen) for galaxy in galaxies]


def mean_aperture(galaxies: list[Galaxy]) -> float | None:
    radii = [galaxy.kinematics.aperture for galaxy in galaxies if galaxy.kinematics]
    if len(set(radii)) == 1:
        return radii[0]
    return sum(radii) / len(radii) if radii else None
