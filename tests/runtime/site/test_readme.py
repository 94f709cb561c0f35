import shutil
from pathlib import Path

import pytest

pytestmark = [pytest.mark.site, pytest.mark.timeout(1800)]  # the first to run builds the image


def test_the_readmes_cluster_commands_run(page, slurm, apptainer, lenstool_bundle, tmp_path):
    def every_job_completes():
        for job in slurm.call("squeue", "--noheader", "--format=%i").split():
            assert slurm.outcome(job)[0] == "COMPLETED"

    shutil.copytree(Path(__file__).parents[3] / "slurm", "slurm")
    Path("hpc-lens.sif").symlink_to(apptainer)
    slurm.call("hpc-lens", "example", "tiny", "mock")
    bind = f"{lenstool_bundle}:/opt/lenstool"
    assert page("README.md").run(tmp_path, ["site"], every_job_completes, APPTAINER_BIND=bind)
