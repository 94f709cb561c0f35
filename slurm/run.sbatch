#!/bin/bash
# One run on several nodes. It checkpoints and requeues itself until it converges.
#
#     sbatch slurm/run.sbatch MODEL RUN.h5 [options of `hpc-lens run`]
#
# One rank only deals out the work, so 17 ranks suit 16 walkers, or any multiple of 16.
#SBATCH --job-name=hpc-lens
#SBATCH --nodes=2
#SBATCH --ntasks=5
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.log

ENGINE=${HPC_LENS_ENGINE:-native}  # native or lenstool
MAX_REQUEUES=${HPC_LENS_MAX_REQUEUES:-20}
MODEL=${1:?usage: sbatch run.sbatch MODEL RUN.h5 [options]}
OUTPUT=${2:?usage: sbatch run.sbatch MODEL RUN.h5 [options]}
OPTIONS=("${@:3}")
PROGRAM=(hpc-lens)

# Site settings. SLURM runs a copy of this script, so ask it where the original is.
unset "${!SQUEUE_@}"  # a user's filters could hide this job
command=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o)
source "${HPC_LENS_SITE:-$(dirname -- "${command%" $*"}")/site.sh}" || exit 2
# End of site settings.

requeues=${SLURM_RESTART_COUNT:-0}
if ((requeues > MAX_REQUEUES)); then
    echo "This job has been requeued $requeues times. Submit it again to go on." >&2
    exit 75
fi

# A signal can break a running container, so ranks are asked to stop through a file instead.
# The master writes in that file once it has checkpointed.
mkdir -p -- "$(dirname -- "$OUTPUT")" || exit 2
MODEL=$(realpath --no-symlinks -- "$MODEL") && OUTPUT=$(realpath -- "$OUTPUT") || exit 2
export HPC_LENS_STOP_FILE=$OUTPUT.$SLURM_JOB_ID.stop
rm -f -- "$HPC_LENS_STOP_FILE"
trap 'touch -- "$HPC_LENS_STOP_FILE"' USR1 TERM

if [[ $(type -t load_modules) ]]; then load_modules || exit 1; fi
if [[ $IMAGE ]]; then
    PROGRAM=("${APPTAINER:-apptainer}" --quiet run "${APPTAINER_OPTIONS[@]}")
    folders=("${MODEL%/*}/")
    [[ ${OUTPUT%/*} == "${MODEL%/*}" ]] || folders+=("${OUTPUT%/*}/")
    for folder in "${folders[@]}" ${HPC_LENS_SCRATCH:+"$HPC_LENS_SCRATCH"}; do
        folder=${folder//\"/\"\"}  # --mount is a line of CSV
        PROGRAM+=(--mount "type=bind,\"source=$folder\",\"destination=$folder\"")
    done
    PROGRAM+=("$IMAGE")
fi

srun --mpi="${MPI:-pmi2}" --kill-on-bad-exit=1 --export=ALL \
    "${PROGRAM[@]}" run "$MODEL" --output "$OUTPUT" --engine "$ENGINE" "${OPTIONS[@]}" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done  # each signal interrupts the wait
wait "$step"
status=$?

[[ -s $HPC_LENS_STOP_FILE ]] && status=75
rm -f -- "$HPC_LENS_STOP_FILE"
((status)) || exit 0

# Requeue a run that checkpointed or was pre-empted, but never one that failed or was cancelled.
this_job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
unset "${!SQUEUE_@}" SLURM_TIME_FORMAT  # they would filter or reword the answer
read -r state preempted < <(squeue --noheader --jobs="$this_job" --Format=State,PreemptTime)
if [[ $state == RUNNING && ($status == 75 || $preempted == [0-9]*) ]]; then
    if ((requeues < MAX_REQUEUES)); then
        echo "Requeueing: $((requeues + 1)) of at most $MAX_REQUEUES times." >&2
        scontrol requeue "$this_job"
    else
        echo "Not converged after $requeues requeues. Submit the job again to go on." >&2
    fi
fi
exit "$status"
