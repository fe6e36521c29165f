#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=1 --cpus-per-task=16
#
# One fit on a Dask cluster that accepts only this job's processes. The arguments go to `striate fit`:
#
#     sbatch slurm_cluster.sh /shared/images --batch-size 64000 --resume --out run
#
# The working directory and the images must be on a file system that all nodes share.
set -euo pipefail

# Create a key and a self-signed certificate for this job, in a directory that only its owner can read.
private_directory="$(mktemp -d "$PWD/.dask.XXXXXX")"
trap 'rm -rf "$private_directory"; kill $(jobs -p) 2>/dev/null || true' EXIT
certificate="$private_directory/certificate.pem"
key="$private_directory/key.pem"
openssl req -x509 -newkey rsa:3072 -nodes -days 60 -subj /CN=striate -keyout "$key" -out "$certificate" 2>/dev/null

# The scheduler, the workers and the client all present that certificate, and trust no other.
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE="$certificate"
for role in SCHEDULER WORKER CLIENT; do
  export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$certificate" "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$key"
done

# Even with --no-dashboard, Dask starts an unauthenticated HTTP server. Give it no routes, and keep it on loopback.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES="[]" DASK_DISTRIBUTED__WORKER__HTTP__ROUTES="[]"
options=(--protocol tls --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file "$private_directory/scheduler.json")

dask scheduler "${options[@]}" --host "$(hostname)" --port 0 &
srun dask worker "${options[@]}" --no-nanny --nthreads "$SLURM_CPUS_PER_TASK" --death-timeout 120 &

address="$(timeout 300 python - "$private_directory/scheduler.json" "$SLURM_JOB_NUM_NODES" <<'END'
import sys
from distributed import Client

with Client(scheduler_file=sys.argv[1]) as client:
    client.wait_for_workers(int(sys.argv[2]))
    print(client.scheduler.address)
END
)"
striate fit "$@" --scheduler "$address"
