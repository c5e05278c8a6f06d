#!/bin/sh
# Starts the worker in the background, with the variables of spark-env.sh. Takes the arguments of allot-worker.
exec "$(dirname "$(readlink -f "$0")")/allot-daemon.sh" start worker "$@"
