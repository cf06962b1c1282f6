#!/usr/bin/env bash
# `densekit run` on a cluster. At its time limit the job saves, requeues itself, and goes on.
#
#   sbatch [sbatch options] run.sbatch RECIPE --data DIR --out RUN
#
# Activate the environment first, and keep RUN on storage that every node sees.
#SBATCH --job-name=densekit
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

stop_and_requeue() {
  # Every rank finishes its step, saves and exits. SIGTERM would do too, but it also reaches
  # W&B's own process, which then loses the last lines of the log.
  scancel --signal=USR1 "$SLURM_JOB_ID"
  wait $! && exit 0
  scontrol requeue "$SLURM_JOB_ID"
}
trap stop_and_requeue USR1

# --cpus-per-task: some releases of SLURM, from 22.05 on, don't pass it on from sbatch.
# --cpu-bind: the ranks divide the cores that they see between their loaders, so they must see all.
# --wait: the other ranks leave before rank 0 tunes, and a cluster's WaitTime would then end it.
# --kill-on-bad-exit: if a rank dies, the others would hold their GPUs until NCCL times out.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=none --wait=0 --kill-on-bad-exit=1 \
  densekit run "$@" &
wait $!
