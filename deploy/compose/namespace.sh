#!/bin/sh
# Create the namespace, unless it exists. Its retention is how long a run's journal lasts.
set -u

name=${TEMPORAL_NAMESPACE:-default}
for _ in $(seq 60); do
    temporal operator namespace describe --namespace "$name" >/dev/null 2>&1 && exit 0
    # The server's port opens a little before it can do this.
    temporal operator namespace create --namespace "$name" --retention 2160h || sleep 2
done
exit 1
