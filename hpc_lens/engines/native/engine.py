"""The native engine: the likelihood of a scene, and its gradient."""

from collections.abc import Sequence

import numpy as np

from hpc_lens.arrays import Bools, Floats, Ints
from hpc_lens.engines.likelihood import image_term
from hpc_lens.engines.native import constraints, passes, patches, rays
from hpc_lens.engines.native.distances import plane_distances, wavefronts
from hpc_lens.engines.native.lens import Lens
from hpc_lens.engines.native.sources import (
    BARYCENTRE,
    MARGINALISED,
    WEIGHTED,
    Observed,
)
from hpc_lens.engines.protocol import Fit, Image, Scene, Setup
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

    def __init__(self, setup: Setup, patched: Sequence[Ints] = ()) -> None:
        """Whoever names `patched` sets of rows must keep `patches.terms` true to each scene."""
        self.setup, self.lens = setup, Lens(setup, patched)
        seen, sizes = setup.images, [len(family) for family in setup.families]
        self.seen = Observed(
            np.array([(image.x, image.y) for image in seen], dtype=float).reshape(-1, 2).T.copy(),
            np.array([_covariance(image) for image in seen]).reshape(-1, 4).T.copy(),
            np.cumsum([0, *sizes], dtype=np.int64),
            np.repeat(np.arange(len(sizes), dtype=np.int64), sizes),
            MODES[setup.source],
        )
        planes, whole = self.lens.planes, len(self.lens.planes.batches) - len(patched)
        widest = 1 + 3 * np.sqrt(self.seen.covariance[[0, 3]].max(axis=0))
        self.patches = patches.lay_out(
            planes.batches[whole:], planes.table, self.seen.position, widest
        )
        self._mags = constraints.Relative([image.mag for image in seen], self.seen.family)
        self._delays = constraints.Relative([image.delay for image in seen], self.seen.family)
        self._critical_z = np.array([point.z for point in setup.critical_points], dtype=float)
        relative = len(self._mags.images) or len(self._delays.images)
        self._further = bool(relative or setup.critical_points)
        critical = sum(np.log(2 * np.pi * point.error**2) for point in setup.critical_points)
        self._log_norm = self._mags.log_norm + self._delays.log_norm - critical / 2
        self._distances_of = b""
        self._has_slopes = False
        self._free_cosmology = np.flatnonzero(setup.varying.cosmology)
        order, varying = self.lens.order, self.lens.varying
        self._fixtures = passes.Fixtures(
            tuple(planes), tuple(self.patches), tuple(self.seen), order, varying
        )
        # Derivatives collect in one array, and `_cells` puts the table's in the scene's order.
        lengths = [varying.size, len(planes.f), len(planes.f), len(sizes) + len(self._critical_z)]
        self._workspace = np.zeros(sum(lengths) + 4 * len(seen))
        table, f, k, source_k, pull = np.split(self._workspace, np.cumsum(lengths))
        self._slopes = rays.Slopes(table.reshape(varying.shape), f, k, source_k)
        self._pull = pull.reshape(4, -1)
        self._cells = np.arange(varying.size).reshape(varying.shape)[np.argsort(order), :COLUMNS]

    def evaluate(self, scenes: Sequence[Scene]) -> list[Fit]:
        return [self.fit(scene) for scene in scenes]

    def close(self) -> None:
        """The native engine holds nothing but memory."""

    def fit(self, scene: Scene) -> Fit:
        self._sources, self._rays, lost, self._chi2 = self._forward(scene, 0.0)
        _, _, _, sources, _, log_norm = self._sources
        predicted, chi2 = self._rays[rays.THETA : rays.THETA + 2], float(np.add.reduce(self._chi2))
        log_likelihood = image_term(self._chi2, lost, self.setup.lost_penalty) + log_norm
        self._terms = []
        if self._further and log_likelihood > -np.inf:
            self._terms = self._further_terms(predicted, exact=True)
            further = sum(float(term.residuals @ term.residuals) for term in self._terms)
            chi2, log_likelihood = chi2 + further, log_likelihood + self._log_norm - further / 2
        if not log_likelihood < np.inf:  # NaN: a ray met a singularity, or the universe bounced
            log_likelihood = -np.inf
        return Fit(log_likelihood, chi2, predicted.T, lost, sources.T)

    def gradient(self, scene: Scene) -> tuple[Fit, Scene]:
        """The fit, and the derivatives of ln L by whatever varies. Lost images add nothing."""
        fit, penalty = self.fit(scene), self.setup.lost_penalty
        left_out = fit.lost if penalty is None else fit.lost | (self._chi2 > 2 * penalty)
        return fit, self._backward(scene, left_out, across_caustic=False)

    def caustic_normal(self, scene: Scene, lost: Bools) -> Scene:
        """Roughly, how the parameters move a source across the caustic where it lost images.

        The scene is the one that was fitted last, and `lost` the images that it did not make.
        """
        return self._backward(scene, lost, across_caustic=True)

    def residuals(self, scene: Scene, softening: float) -> Floats:
        """Stand-ins for the whitened residuals that need no image to be found."""
        offsets = self._forward(scene, softening)[-1]
        terms = self._further_terms(self.seen.position, exact=False) if self._further else []
        return np.concatenate([offsets, *(term.residuals for term in terms)])

    def determinants(self, scene: Scene) -> Floats:
        """det A at the observed positions."""
        xx, xy, yx, yy = self._forward(scene, 1.0)[1][rays.JACOBIAN : rays.SOURCE_K]
        return np.asarray(xx * yy - xy * yx)

    def far_terms(self, scene: Scene, batch: int) -> Floats:
        """What `patches.terms[batch]` must be for a scene."""
        self.lens.load(scene)
        return patches.fit_terms(self.lens.planes, self.patches, batch)

    def _forward(self, scene: Scene, softening: float) -> tuple[tuple, Floats, Bools, Floats]:
        if (key := scene.z.tobytes() + scene.cosmology.tobytes()) != self._distances_of:
            self._distances_of, self._z = key, np.concatenate((scene.z, self._critical_z))
            _, self._k, self._k_by_z = wavefronts(scene.cosmology, self._z)
        self.lens.set_cosmology(scene.cosmology)
        return passes.forward(
            self._fixtures, scene.table, self.lens.scales, self._k, scene.extra_error[0],
            self.tolerance, softening,
        )  # fmt: skip

    def _backward(self, scene: Scene, left_out: Bools, across_caustic: bool) -> Scene:
        if not self._has_slopes:
            self.lens.compile_slopes()
            self._has_slopes = True
        self._workspace[:] = 0
        slopes, pull = self._slopes, self._pull
        for term in self._terms:
            term.pull_back(slopes, pull)
        self.by_terms, by_variance = passes.backward(
            self._fixtures, self._sources, self._rays, left_out, pull, tuple(slopes), across_caustic
        )
        return Scene(
            slopes.table.take(self._cells),
            (slopes.source_k * self._k_by_z)[: len(scene.z)],
            self._by_cosmology(scene, slopes),
            scene.extra_error * (2 * by_variance),
        )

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
