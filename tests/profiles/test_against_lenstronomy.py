"""The profiles against another code. tests/engines compares each of them with LENSTOOL."""

from importlib import import_module

import numpy as np
import pytest
from astropy import constants, units
from astropy.cosmology import FlatLambdaCDM

from hpc_lens.profiles import profiles

pytest.importorskip("lenstronomy")

COSMOLOGY, Z = FlatLambdaCDM(70, 0.3), 0.4
D_LENS, HUBBLE = COSMOLOGY.angular_diameter_distance(Z).value, COSMOLOGY.H(Z).value
X, Y = np.random.default_rng(1).normal(size=(2, 30)) * np.geomspace(0.5, 100, 30)
CENTRE = {"center_x": 1.0, "center_y": -2.0}


def arcsec(radians):
    return (radians * units.rad).to_value(units.arcsec)


def isothermal(sigma):
    return arcsec(4 * np.pi * (sigma * units.km / units.s / constants.c) ** 2)


def compare(name, parameters, *others, tolerance=1e-6):
    """`others` are lenstronomy's module, class and arguments. A potential's zero is free."""
    profile = profiles()[name]
    c = profile.constants(np.pad(parameters, (0, 7 - len(parameters))), D_LENS, HUBBLE)
    ours = np.array(
        [(profile.potential(c, *at), *profile.field(c, *at)) for at in zip(X, Y, strict=True)]
    ).T
    theirs = np.zeros_like(ours)
    for module, kind, arguments in others:
        lens = getattr(import_module(f"lenstronomy.LensModel.Profiles.{module}"), kind)()
        xx, xy, _, yy = lens.hessian(X, Y, **arguments)
        parts = lens.function(X, Y, **arguments), *lens.derivatives(X, Y, **arguments), xx, yy, xy
        theirs += np.broadcast_arrays(*parts)
    ours[0] += theirs[0, 0] - ours[0, 0]
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", ["sis", "pseudo_sie", "sie"])
def test_isothermal_spheres(name):
    parameters = (1.0, -2.0, 300.0) if name == "sis" else (1.0, -2.0, 0.0, 0.0, 300.0)
    compare(name, parameters, ("sis", "SIS", {"theta_E": isothermal(300), **CENTRE}))


@pytest.mark.parametrize("e", [0.05, 0.5, 0.85])
def test_sie(e):
    q, angle = np.sqrt((1 - e) / (1 + e)), np.radians(2 * 40)
    size = (1 - q) / (1 + q)
    arguments = {"theta_E": isothermal(300) / (1 - e * e) ** 0.25, **CENTRE}
    arguments |= {"e1": size * np.cos(angle), "e2": size * np.sin(angle)}
    # lenstronomy's Hessian is a finite difference.
    compare("sie", (1.0, -2.0, e, 40.0, 300.0), ("sie", "SIE", arguments), tolerance=1e-4)


@pytest.mark.parametrize("e", [0.0, 0.3, 0.8])
def test_dpie_is_the_difference_of_two_cored_ellipsoids(e):
    q, core, cut = np.sqrt((1 - e) / (1 + e)), 4.0, 150.0
    eps = (1 - q) / (1 + q)
    b = 1.5 * isothermal(900) * cut / (cut - core) * (1 - eps)
    shape = {"e1": eps * np.cos(np.radians(80)), "e2": eps * np.sin(np.radians(80)), **CENTRE}
    nie = import_module("lenstronomy.LensModel.Profiles.nie").NIE()
    unit_b, unit_s, _, _ = nie.param_conv(1.0, shape["e1"], shape["e2"], 1.0)
    terms = [
        ("nie", "NIE", {"theta_E": sign * b / unit_b, "s_scale": r * (1 + eps) / unit_s, **shape})
        for sign, r in ((1, core), (-1, cut))
    ]
    compare("dpie", (1.0, -2.0, e, 40.0, 900.0, core, cut), *terms, tolerance=1e-4)


def test_point_mass():
    area = 4 * constants.G * 2e12 * units.Msun / constants.c**2 / (D_LENS * units.Mpc)
    arguments = {"theta_E": arcsec(np.sqrt(area.decompose())), **CENTRE}
    compare("point", (1.0, -2.0, 2.0), ("point_mass", "PointMass", arguments))


def test_shear_and_convergence():
    shear = {"gamma_ext": 0.08, "psi_ext": np.radians(70)}
    compare(
        "shear",
        (0.08, 70.0, 0.05),
        ("shear", "ShearGammaPsi", shear),
        ("convergence", "Convergence", {"kappa": 0.05}),
    )


@pytest.mark.parametrize("name", ["c_m200", "c_r200", "c_rs", "rs_m200", "rs_r200"])
def test_nfw_from_physical_parameters(name):
    from lenstronomy.Cosmo.lens_cosmo import LensCosmo

    lensing = LensCosmo(Z, 2.0, cosmo=COSMOLOGY)
    r_scale, deflection = lensing.nfw_physical2angle(M=8e14, c=4.5)
    values = {"c": 4.5, "m200": 8e14, "rs": r_scale, "r200": 4.5 * r_scale}
    arguments = {"Rs": r_scale, "alpha_Rs": deflection * lensing.ds / lensing.dds, **CENTRE}
    parameters = (1.0, -2.0, 0.0, 0.0, *(values[key] for key in name.split("_")))
    # lenstronomy's solar mass and critical density are rounded.
    compare(f"nfw_{name}", parameters, ("nfw", "NFW", arguments), tolerance=5e-4)
