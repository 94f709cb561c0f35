"""The TOML model."""

import pytest

from hpc_lens.cluster.layout import Layout
from hpc_lens.cluster.priors import Prior
from hpc_lens.engines.protocol import CriticalPoint


def load(folder, text):
    folder.write("new.toml", text)
    return folder.load("new.toml")


def test_the_sample(folder):
    model = folder.load("model.toml")
    assert model.source == "marginalised"
    assert Layout(model).names == [
        "members.sigma_ref", "members.scatter", "members.sigma_ratio",
        "main.x", "main.sigma", "main.r_core",
        *(f"galaxy.{name}.sigma" for name in ("1", "007", "A1", "4", "5")),
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("written", "prior"),
    [
        ("[10, 30]", Prior("uniform", 10, 30)),
        ("[0, 360]", Prior("periodic", 0, 180)),
        ("{ periodic = [-90, 90], start = 5 }", Prior("periodic", -90, 90, start=5)),
        ("{ Log-Uniform = [1, 30] }", Prior("log-uniform", 1, 30)),
        ("{ gaussian = [20, 3] }", Prior("gaussian", mean=20, sd=3)),
        ("{ gaussian = [20, 3], bounds = [18, inf] }", Prior("gaussian", 18, mean=20, sd=3)),
    ],
)
def test_priors(folder, written, prior):
    folder.edit("model.toml", "angle = 19.8", f"angle = {written}")
    assert folder.load("model.toml").halos[0].parameters["angle"] == prior


def test_a_few_lines_make_a_lenstool_model_hierarchical(folder):
    base = folder.load("model.par")
    model = load(
        folder,
        """base = "model.par"
        [members]
        kinematics = "kinematics.csv"
        scatter = { log_uniform = [1, 60] }
        free = "all"
        """,
    )
    assert (model.halos, model.families, model.source) == (base.halos, base.families, base.source)
    assert sum(name.startswith("galaxy.") for name in Layout(model).names) == 6
    # The inherited prior is on the fiducial sigma, so the reference galaxy keeps its mass.
    theta = (layout := Layout(model)).start.copy()
    theta[layout.names.index("galaxy.1.sigma")] = theta[layout.names.index("members.sigma_ref")]
    assert layout.scene(theta).table[1] == pytest.approx(Layout(base).setup.start.table[1], 1e-4)


def test_changes_to_a_base(folder):
    model = load(
        folder,
        """base = "bayeslens.dat"
        cosmology = { H0 = [50, 90] }
        images = { error = 0.4, source = "Marginalized", extra_error = [0, 1] }
        redshifts = { 2 = [1, 4], 3 = { same_as = "4" }, 4 = { same_as = "2" } }
        members = { slope = 4, exclude = ["6"], free = ["5"] }
        halos.shear1.remove = true
        halos.1.r_cut = [500, 3000]
        halos.bcg = { galaxy = "007", x = [-1, 1], sigma = [100, 400], r_core = 0, r_cut = 9 }
        halos.far = { profile = "SIS", z = 1.0, ra = 181.55062, dec = "-08:48:00", sigma = 90 }
        [[critical_points]]
        x = 1
        y = 2
        z = 3
        error = 0.5
        """,
    )
    main, bcg, far = model.halos
    (members,) = model.populations
    assert [galaxy.id for galaxy in members.galaxies] == ["1", "A1", "4", "5"]
    assert [galaxy.id for galaxy in members.galaxies if galaxy.free] == ["5"]
    assert members.parameters["slope"] == 4 and "gamma" not in members.parameters
    assert main.parameters["r_cut"] == Prior("uniform", 500, 3000)
    assert main.parameters["sigma"].start == 1080
    assert (bcg.parameters["x"].low, bcg.parameters["y"]) == pytest.approx((5.28, -0.38), abs=0.01)
    assert (far.profile, far.z, far.parameters["y"]) == ("sis", 1.0, pytest.approx(3.384))
    assert [f.z for f in model.families][1:] == [Prior("uniform", 1, 4, start=1.4536), "2", "2"]
    assert (model.source, model.families[0].images[0].error_a) == ("marginalised", 0.4)
    assert model.critical_points == (CriticalPoint(1, 2, 3, 0.5),)
    assert {"cosmology.H0", "images.extra_error", "z.2"} < set(Layout(model).names)


def test_a_second_population_on_the_fundamental_plane(folder):
    folder.write("group.csv", "id,x,y,mag,r_eff\ng1,20,5,20,1.5\ng2,25,-5,21,0.7\n")
    group = """base = "model.toml"
        [populations.group]
        file = "group.csv"
        z = 0.6
        mag_ref = 20
        r_eff_ref = 1.5
        sigma_ref = 150
        plane_a = [1, 1.5]
        plane_b = 0.3
        r_cut_ref_kpc = 20
        scatter = [0.01, 0.3]
        scatter_unit = "fraction"
        free = 1
        """
    layout = Layout(load(folder, group))
    assert {"group.plane_a", "group.scatter", "galaxy.g1.sigma"} < set(layout.names)
    assert layout.dispersions(layout.start)["group"][0][0] == pytest.approx(150)


def test_a_base_may_not_be_its_own(folder):
    folder.write("new.toml", 'base = "new.toml"')
    assert "line 1: the `base` models lead round in a circle" in folder.refusal("new.toml")


@pytest.mark.parametrize("base", ["model.toml", "model.par"])
def test_images_and_families_are_excluded(folder, base):
    text = f'base = "{base}"\n[redshifts]\n"2" = [1, 5]\n"3a" = [1, 4]\n[images]\nexclude = '
    folder.write("new.toml", text + '[2, "3a"]')
    model = folder.load("new.toml")
    assert [len(family.images) for family in model.families] == [3, 2, 3]
    assert [image.id for image in model.families[1].images] == ["3b", "3c"]
    assert model.families[1].z.high == 4
    folder.write("new.toml", text + '["3.a"]')
    refusal = folder.refusal("new.toml")
    assert "6" in refusal.split("new.toml")[1][:10]
    assert "to exclude; did you mean" in refusal
