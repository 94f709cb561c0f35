"""The native engine: the likelihood of a scene, and its gradient."""

from collections.abc import Sequence

import numpy as np

from hpc_lens.arrays import Bools, Floats
from hpc_lens.engines.likelihood import image_term
from hpc_lens.engines.native import constraints, rays
from hpc_lens.engines.native.adjoint import seed_adjoint
from hpc_lens.engines.native.distances import plane_distances, wavefronts
from hpc_lens.engines.native.lens import Lens
from hpc_lens.engines.native.solver import solve
from hpc_lens.engines.native.sources import (
    BARYCENTRE,
    MARGINALISED,
    WEIGHTED,
    Observed,
    Sources,
    linear_residuals,
    locate_sources,
)
from hpc_lens.engines.protocol import Fit, Image, Scene, Setup
from hpc_lens.errors import InputError
from hpc_lens.profiles.profile import COLUMNS

MODES = {
    "barycentre": BARYCENTRE,
    "weighted": WEIGHTED,
    "marginalised": MARGINALISED,
}


def _covariance(image: Image) -> Floats:
    cosine, sine = np.cos(np.radians(image.angle)), np.sin(np.radians(image.angle))
    axes = np.array([[cosine, -sine], [sine, cosine]]) * [image.error_a, image.error_b]
    return np.ravel(axes @ axes.T)


class NativeEngine:
    tolerance = 3e-5
    """Arcsec: twice the estimated error at which the lens equation counts as solved."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.lens = setup, Lens(setup)
        seen, sizes = setup.images, [len(family) for family in setup.families]
        self.seen = Observed(
            np.array([(image.x, image.y) for image in seen], dtype=float).reshape(-1, 2).T.copy(),
            np.array([_covariance(image) for image in seen]).reshape(-1, 4).T.copy(),
            np.cumsum([0, *sizes], dtype=np.int64),
            np.repeat(np.arange(len(sizes), dtype=np.int64), sizes),
            MODES[setup.source],
        )
        self._mags = constraints.Relative([image.mag for image in seen], self.seen.family)
        self._delays = constraints.Relative([image.delay for image in seen], self.seen.family)
        self._critical_z = np.array([point.z for point in setup.critical_points], dtype=float)
        relative = len(self._mags.images) or len(self._delays.images)
        if relative and setup.lost_penalty is not None:
            raise InputError(
                "a penalty for lost images cannot be combined with fluxes or time delays, "
                "since a model could lose an image to escape them"
            )
        self._further = bool(relative or setup.critical_points)
        critical = sum(np.log(2 * np.pi * point.error**2) for point in setup.critical_points)
        self._log_norm = self._mags.log_norm + self._delays.log_norm - critical / 2
        self._distances_of = b""
        self._has_slopes = False
        self._free_cosmology = np.flatnonzero(setup.varying.cosmology)
        self._rows = np.argsort(self.lens.order)

    def evaluate(self, scenes: Sequence[Scene]) -> list[Fit]:
        return [self.fit(scene) for scene in scenes]

    def close(self) -> None:
        """The native engine holds nothing but memory."""

    def fit(self, scene: Scene) -> Fit:
        self._sources = sources = self._locate(scene)
        self._rays, lost, chi2 = solve(self.lens.planes, self.seen, sources, self.tolerance)
        self._chi2, predicted = chi2, self._rays[rays.THETA : rays.THETA + 2]
        log_likelihood = image_term(chi2, lost, self.setup.lost_penalty) + sources.log_norm
        total, self._terms = float(chi2.sum()), []
        if self._further and log_likelihood > -np.inf:
            self._terms = self._further_terms(predicted, exact=True)
            further = sum(float(term.residuals @ term.residuals) for term in self._terms)
            total, log_likelihood = total + further, log_likelihood + self._log_norm - further / 2
        if not log_likelihood < np.inf:  # NaN: a ray met a singularity, or the universe bounced
            log_likelihood = -np.inf
        return Fit(log_likelihood, total, predicted.T, lost, sources.position.T)

    def gradient(self, scene: Scene) -> tuple[Fit, Scene]:
        """The fit, and the derivatives of ln L by whatever varies. Lost images add nothing."""
        lens, fit = self.lens, self.fit(scene)
        if not self._has_slopes:
            lens.compile_slopes()
            self._has_slopes = True
        counted = ~fit.lost
        if self.setup.lost_penalty is not None:
            counted &= self._chi2 < 2 * self.setup.lost_penalty
        slopes, pull = self._no_slopes(), np.zeros((4, len(counted)))
        for term in self._terms:
            term.pull_back(slopes, pull)
        seeds, v, family, by_variance = seed_adjoint(
            lens.planes, self.seen, self._sources, self._rays, counted, pull
        )
        rays.pull_back(lens.planes, lens.varying, seeds, v, family, slopes)
        return fit, self._by_scene(scene, slopes, by_variance)

    def caustic_normal(self, scene: Scene, lost: Bools) -> Scene:
        """Roughly, how the parameters move a source across the caustic where it lost images.

        The scene is the one that `gradient` saw last, and `lost` the images that it did not find.
        """
        seen, sources, slopes = self.seen, self._sources, self._no_slopes()
        first = int(np.argmax(lost))
        family = np.flatnonzero(seen.family == seen.family[first])
        through = np.ascontiguousarray(sources.rays[:, family])
        jacobian = sources.rays[rays.JACOBIAN : rays.SOURCE_K, first].reshape(2, 2)
        across = np.linalg.svd(np.nan_to_num(jacobian))[0][:, 1]
        towards = sources.spread[:, seen.family[first]].reshape(2, 2) @ across
        v = (towards @ sources.weight[:, family].T.reshape(-1, 2, 2)).T
        v = np.ascontiguousarray(v - np.outer(across, lost[family] / lost[family].sum()))
        rays.pull_back(self.lens.planes, self.lens.varying, through, v, seen.family[family], slopes)
        return self._by_scene(scene, slopes, 0.0)

    def _no_slopes(self) -> rays.Slopes:
        planes, table = len(self.lens.z), np.zeros(self.lens.varying.shape)
        return rays.Slopes(table, np.zeros(planes), np.zeros(planes), np.zeros(len(self._k)))

    def _by_scene(self, scene: Scene, slopes: rays.Slopes, by_variance: float) -> Scene:
        return Scene(
            slopes.table.take(self._rows, axis=0)[:, :COLUMNS],
            (slopes.source_k * self._k_by_z)[: len(scene.z)],
            self._by_cosmology(scene, slopes),
            2 * by_variance * scene.extra_error,
        )

    def residuals(self, scene: Scene, softening: float) -> Floats:
        """Stand-ins for the whitened residuals that need no image to be found."""
        sources = self._locate(scene)
        terms = self._further_terms(self.seen.position, exact=False) if self._further else []
        offsets = linear_residuals(self.seen, sources, softening)
        return np.concatenate([offsets, *(term.residuals for term in terms)])

    def _locate(self, scene: Scene) -> Sources:
        self.lens.load(scene)
        if (key := scene.z.tobytes() + scene.cosmology.tobytes()) != self._distances_of:
            self._distances_of, self._z = key, np.concatenate((scene.z, self._critical_z))
            _, self._k, self._k_by_z = wavefronts(scene.cosmology, self._z)
        return locate_sources(self.lens.planes, self.seen, self._k, scene.extra_error[0])

    def _further_terms(self, position: Floats, exact: bool) -> list[constraints.Term]:
        lens, k, terms = self.lens, self._k, []
        with np.errstate(all="ignore"):
            if len(self._mags.images):
                terms.append(constraints.flux_ratios(lens, self._mags, position, k))
            if len(self._delays.images):
                terms.append(constraints.time_delays(lens, self._delays, position, k))
            if points := self.setup.critical_points:
                source = np.arange(len(k) - len(points), len(k))
                terms.append(constraints.critical_lines(lens, points, source, k, exact))
        return terms

    def _by_cosmology(self, scene: Scene, slopes: rays.Slopes) -> Floats:
        """The chain rule through the distances, which are cheap enough for central differences."""
        out, lens = np.zeros(len(scene.cosmology)), self.lens
        for index in self._free_cosmology:
            starts, plane = lens.planes.batches[:, rays.START], lens.planes.batches[:, rays.PLANE]
            by_scales = np.add.reduceat(slopes.table[:, COLUMNS:], starts).T
            for step in (-1e-5, 1e-5):
                cosmology = scene.cosmology.copy()
                cosmology[index] += step
                distances = plane_distances(cosmology, lens.z)
                out[index] += (
                    slopes.f @ distances[0]
                    + slopes.k @ distances[1]
                    + np.vdot(by_scales, distances[2:, plane])
                    + slopes.source_k @ wavefronts(cosmology, self._z)[1]
                ) / (2 * step)
        return out
