#!/bin/sh
# Starts the workers in conf/workers.
exec "$(dirname "$(readlink -f "$0")")/allot-cluster.sh" start workers "$@"
