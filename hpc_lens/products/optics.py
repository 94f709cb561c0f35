"""The native lens, with what a search of the whole image plane needs to know about it."""

from collections.abc import Callable

import numpy as np

from hpc_lens.arrays import Floats
from hpc_lens.engines.native import rays
from hpc_lens.engines.native.distances import angular_distance
from hpc_lens.engines.native.lens import Lens
from hpc_lens.engines.protocol import Scene, Setup
from hpc_lens.profiles import profiles
from hpc_lens.profiles.profile import ARCSEC, GRAVITY, LIGHT_SPEED

Pencil = Callable[[Floats], Floats]
"""From (2, points) to (2, 6, points): `Optics.rays` at a near and at a far redshift."""


class Optics(Lens):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._centred = [profiles()[c.profile].names[:2] == ["x", "y"] for c in setup.components]
        self._redshifts = np.array([component.z for component in setup.components])

    def load(self, scene: Scene) -> None:
        super().load(scene)
        self.table = scene.table

    @property
    def centres(self) -> Floats:
        """Rows x, y and z of every component that has a centre."""
        return np.array([*self.table[:, :2].T, self._redshifts])[:, self._centred]

    def rays(self, x: Floats, y: Floats, z: float | Floats | None) -> Floats:
        """Rows: the source's x and y, then the Jacobian's xx, xy, yx and yy."""
        return self.shoot(x, y, self.source_k(z))[: rays.SOURCE_K]

    def pencil(self, z: Floats) -> tuple[Pencil, Floats]:
        """Rays to sources with no lens plane between them, and how far along each source lies.

        Past the last plane a ray is straight, so one trace serves every such redshift.
        """
        plane = int(np.searchsorted(self.z, z.min())) - 1
        k, k_plane = self.source_k(z), self.planes.k[plane]
        block = rays.THETA + rays.BLOCK * plane
        rows = np.r_[block : block + 2, block + rays.INCOMING : block + rays.BLOCK, : rays.SOURCE_K]

        def ends(points: Floats) -> Floats:
            return self.shoot(points[0], points[1], k.min())[rows].reshape(2, 6, -1)

        return ends, (k_plane - k) / (k_plane - k.min())

    def kpc_per_arcsec(self, z: float) -> float:
        return 1000 * angular_distance(self.cosmology, z) / ARCSEC

    def critical_density(self, z: float) -> float:
        """Solar masses per arcsec^2 at redshift z that make kappa = 1 when D_ls / D_s = 1."""
        distance = angular_distance(self.cosmology, z)
        return LIGHT_SPEED**2 / (4 * np.pi * GRAVITY) * distance / ARCSEC**2
