#!/bin/sh
# Stops the workers in conf/workers.
exec "$(dirname "$(readlink -f "$0")")/allot-cluster.sh" stop workers "$@"
