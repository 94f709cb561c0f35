"""One model of a run, as an object that answers questions about any points."""

from copy import copy

import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table
from numpy.typing import ArrayLike

from hpc_lens.arrays import Floats
from hpc_lens.cluster.model import HIGHEST_REDSHIFT
from hpc_lens.cluster.products.ensemble import USUAL_DRAWS, Origin, ensemble
from hpc_lens.cluster.products.predict import predict_images
from hpc_lens.cluster.products.targets import Targets
from hpc_lens.errors import InputError
from hpc_lens.io.sky import to_offsets
from hpc_lens.lensing.optics import Distortion

type Places = SkyCoord | tuple[ArrayLike, ArrayLike]


class Lens:
    """A run's best fit, or a model at its start values.

    Places are a SkyCoord, or x and y in arcsec from the reference point. They broadcast against
    the source redshift `z`. Components are along x (west) and y (north).
    """

    def __init__(self, origin: Origin) -> None:
        self._models, self._index = ensemble(origin, 0), 0

    @classmethod
    def draws(cls, run: Origin, count: int = USUAL_DRAWS) -> list[Lens]:
        """The same posterior draws that maps and predictions use."""
        best = cls(ensemble(run, count))
        lenses = [copy(best) for _ in best._models.draws]
        for index, lens in enumerate(lenses, 1):
            lens._index = index
        return lenses

    def source(self, places: Places, z: ArrayLike) -> Floats:
        """(2, ...): x and y in the source plane."""
        return self._rays(*self._points(places, z))[:2]

    def deflection(self, places: Places, z: ArrayLike) -> Floats:
        """(2, ...): image minus source position, in arcsec."""
        points = self._points(places, z)
        return points[:2] - self._rays(*points)[:2]

    def jacobian(self, places: Places, z: ArrayLike) -> Floats:
        """(..., 2, 2): the derivatives of the source's position by the image's."""
        return self._models.optics(self._index).trace(*self._points(places, z)).jacobian

    def magnification(self, places: Places, z: ArrayLike) -> Floats:
        """Its absolute value."""
        return Distortion(self._rays(*self._points(places, z))[2:]).magnification()

    def arrival_time(self, places: Places, z: ArrayLike) -> Floats:
        """In days. Only differences between the images of one source mean anything."""
        return self._models.optics(self._index).arrival_time(*self._points(places, z))

    def images(self, sources: Places, z: ArrayLike) -> Table:
        """As `predict_images` lists them. The sources are numbered from 1."""
        points = self._points(sources, z).reshape(3, -1)
        numbers = [str(number + 1) for number in range(points.shape[1])]
        alone = self._models.alone(self._index)
        return predict_images(alone, sources=Targets(numbers, *points), workers=1)

    def _rays(self, x: Floats, y: Floats, z: Floats) -> Floats:
        return self._models.optics(self._index).rays(x, y, z).reshape(6, *x.shape)

    def _points(self, places: Places, z: ArrayLike) -> Floats:
        if isinstance(places, SkyCoord):
            # ICRS and FK5 are taken as they are, like every catalogue.
            sky = places if places.frame.name == "fk5" else places.icrs
            places = to_offsets(sky.ra.deg, sky.dec.deg, self._models.model.reference)
        try:
            x, y = places
            points = np.array(np.broadcast_arrays(x, y, z), dtype=float)
        except (TypeError, ValueError) as error:
            raise InputError(f"expected a SkyCoord or (x, y), and z to match: {error}") from None
        if not np.all((points[2] > 0) & (points[2] <= HIGHEST_REDSHIFT)):
            raise InputError(f"z must lie between 0 and {HIGHEST_REDSHIFT:g}")
        return points
