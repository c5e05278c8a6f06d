#!/bin/sh
# Starts the master in the background, with the variables of spark-env.sh. Takes the arguments of allot-master.
exec "$(dirname "$(readlink -f "$0")")/allot-daemon.sh" start master "$@"
