#!/bin/bash
# One run for each line of a list of models, each requeueing itself as run.sbatch does.
#
#     sbatch --array=1-$(grep -c '\S' models.txt) slurm/array.sbatch models.txt FOLDER [options]
#
# Blank lines do not count. Paths are relative to the list. If line 3 is abell/370.par, its run is
# FOLDER/3-370.h5.
#SBATCH --job-name=hpc-lens
#SBATCH --nodes=1
#SBATCH --ntasks=3
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%A_%a.log

export HPC_LENS_ENGINE=${HPC_LENS_ENGINE:-native}  # native or lenstool
LIST=${1:?usage: sbatch --array=1-N array.sbatch LIST FOLDER [options]}
FOLDER=${2:?usage: sbatch --array=1-N array.sbatch LIST FOLDER [options]}
line=${SLURM_ARRAY_TASK_ID:?submit this script with --array=1-N}

model=$(sed $'1s/^\xef\xbb\xbf//; s/\r$//' -- "$LIST" | grep '[^[:space:]]' | sed -n "${line}p")
if [[ -z $model ]]; then
    echo "$LIST has no model number $line; the first is number 1." >&2
    exit 2
fi
[[ $model == /* ]] || model=$(dirname -- "$LIST")/$model
name=${model##*/}

# SLURM runs a copy of this script, so ask it where the original is.
unset "${!SQUEUE_@}"  # a user's filters could hide this job
command=$(squeue --noheader --jobs="${SLURM_ARRAY_JOB_ID}_$line" --format=%o)
here=$(dirname -- "${command%" $*"}")
export HPC_LENS_SITE=${HPC_LENS_SITE:-$here/site.sh}
exec bash "$here/run.sbatch" "$model" "$FOLDER/$line-${name%.*}.h5" "${@:3}"
