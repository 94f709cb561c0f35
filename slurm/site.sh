# shellcheck shell=bash disable=SC2034
# Everything that is particular to your cluster. The templates and `hpc-lens submit` read this file.

# Any SBATCH_ variable may go here. For plain sbatch, `source slurm/site.sh` before you call it.
# export SBATCH_PARTITION=compute
# export SBATCH_ACCOUNT=my-project

# srun's --mpi, which must match the MPI library: pmi2 for MPICH and the image, pmix for Open MPI.
MPI=pmi2

# The Apptainer image, by its full path. Leave it empty to run without a container.
IMAGE=${HPC_LENS_IMAGE:-}
APPTAINER=apptainer
APPTAINER_OPTIONS=()  # such as --userns, or --bind for data outside the model's folder

# A node-local tmpfs for LENSTOOL's files. Default: $SLURM_TMPDIR if your site has one, or /dev/shm.
# export HPC_LENS_SCRATCH=/dev/shm

# Runs at the start of each job.
load_modules() {
    : # module load apptainer, or module load mpich lenstool && source ~/venv/bin/activate
}
