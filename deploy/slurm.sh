#!/usr/bin/env bash
# Starts Ray on the allocation, and runs one raydqn command on it:
#   sbatch deploy/slurm.sh train drop7 --device cuda --actors 2 --out runs/drop7
#   sbatch deploy/slurm.sh resume runs/drop7
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --gpus-per-node=1
#SBATCH --time=01:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail

# A token for this job alone. It travels in the environment, where `ps` does not show it.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))

srun --nodes=1 --ntasks=1 --nodelist="$head" \
  ray start --block --head --port="$port" --include-dashboard=false &
for _ in {1..60}; do
  ray health-check --address="$head:$port" 2>/dev/null && break
  sleep 1
done
if ((workers = SLURM_JOB_NUM_NODES - 1)); then
  srun --nodes="$workers" --ntasks="$workers" --exclude="$head" \
    ray start --block --address="$head:$port" &
fi

# The run shares out the GPUs that it finds, so every node must have joined first.
python - "$head:$port" "$SLURM_JOB_NUM_NODES" <<'END'
import sys, time, ray
ray.init(sys.argv[1], logging_level="ERROR")
deadline, wanted = time.monotonic() + 300, int(sys.argv[2])
while (joined := sum(node["Alive"] for node in ray.nodes())) < wanted:
    if time.monotonic() > deadline:
        sys.exit(f"only {joined} of {wanted} nodes have joined Ray")
    time.sleep(1)
END

# The driver takes this shell's place, so that it hears the signal and saves before time runs out.
# Slurm ends Ray when it exits.
exec python -m raydqn "$@" --address "$head:$port"
