#!/bin/sh
# Starts the master here and the workers in conf/workers.
exec "$(dirname "$(readlink -f "$0")")/allot-cluster.sh" start all "$@"
