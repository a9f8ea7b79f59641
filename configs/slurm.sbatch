#!/usr/bin/env bash
# Runs a study on a Ray cluster that lasts for one SLURM job. With distbench's environment active,
# and from a directory that all nodes share, pass the arguments of `distbench run`:
#
#   sbatch configs/slurm.sbatch study.yaml --out runs/claims
#
# Options before the script's name, such as --nodes=8, override the lines below. After a time limit
# or a preemption, the same command resumes from the task cache.
#SBATCH --job-name=distbench
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=04:00:00
set -euo pipefail

# The token excludes the cluster's other users. The port and directory separate jobs on one node.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp}/distbench-$SLURM_JOB_ID
export HEAD_NODE=$SLURMD_NODENAME HEAD_HOST=$HOSTNAME HEAD_PORT=$((20000 + SLURM_JOB_ID % 10000))
export START_TIMEOUT_SECONDS=300
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 # Otherwise the job holds its nodes 30 s longer.
unset RAY_ADDRESS

wait_for_head() {
  until (: <"/dev/tcp/$HEAD_HOST/$HEAD_PORT") 2>/dev/null; do
    if ((SECONDS > START_TIMEOUT_SECONDS)); then
      echo "The Ray head did not start on $HEAD_HOST:$HEAD_PORT in $START_TIMEOUT_SECONDS s." >&2
      return 1
    fi
    sleep 1
  done
}

start_ray_node() {
  local role=(--head "--port=$HEAD_PORT" --include-dashboard=false)
  if [[ $SLURMD_NODENAME != "$HEAD_NODE" ]]; then
    role=("--address=$HEAD_HOST:$HEAD_PORT")
    wait_for_head
  fi
  # Ray would size itself for the whole machine. Its object store gets 30% of the job's memory.
  local memory_mb=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
  if ((memory_mb > 0)); then
    export RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES=$((memory_mb * 300000))
  fi
  exec ray start "${role[@]}" --block "--num-cpus=$SLURM_CPUS_PER_TASK" \
    --dashboard-agent-listen-port=0 >/dev/null
}

# SLURM ends this step, and with it every Ray process, when the script exits.
export -f wait_for_head start_ray_node
srun "--cpus-per-task=$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 bash -ec start_ray_node &
wait_for_head
python - <<'PYTHON'
import os, sys, time
import ray

ray.init("{HEAD_HOST}:{HEAD_PORT}".format_map(os.environ), logging_level="ERROR")
deadline = time.monotonic() + int(os.environ["START_TIMEOUT_SECONDS"])
while (node_count := len(ray.nodes())) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    if time.monotonic() > deadline:
        sys.exit(f"Only {node_count} of the job's nodes joined the Ray cluster.")
    time.sleep(1)
PYTHON

distbench run "$@" --address "$HEAD_HOST:$HEAD_PORT"
