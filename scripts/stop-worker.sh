#!/bin/sh
# Stops what start-worker.sh has started. Running work goes on.
exec "$(dirname "$(readlink -f "$0")")/allot-daemon.sh" stop worker "$@"
