#!/bin/bash
# One task of a chaos run: task.sh QUARTERS SECONDS. It appends what happens to it to the file "records".
#
# Each card has four lock files, one for each quarter. A task takes as many as its share, and its descendants inherit
# them. So a task that finds too few has been given a card that is oversold, or that someone's process is still on.
quarters=$1 seconds=$2
machine=$(readlink /proc/self/ns/net)
note() { echo "$1 $ALLOT_APP_ID $ALLOT_TASK_ID $ALLOT_EXECUTOR $machine ${EPOCHREALTIME/,/.}" >>records; }

for address in ${ALLOT_RESOURCE_GPU//,/ }; do
    card=cards/${machine//[^0-9]/}.$address
    exec {guard}>"$card.guard"
    flock "$guard"
    held=0
    for quarter in 1 2 3 4; do
        ((held < quarters)) || break
        exec {lock}>"$card.$quarter"
        if flock -n "$lock"; then held=$((held + 1)); else exec {lock}>&-; fi
    done
    exec {guard}>&-
    ((held == quarters)) || note oversold
done
note start

if ((RANDOM % 4 == 0)); then
    (env -i "$(command -v setsid)" /bin/sh -c "trap '' TERM; exec /bin/sleep 1000" &)
fi
if [[ $seconds == throughout ]]; then
    line=0
    until [[ -e over ]]; do
        echo $((line += 1))
        sleep 0.5
    done
    echo "$line" >"lines.$ALLOT_APP_ID"
else
    sleep "$seconds" || exit
fi
if ((ALLOT_TASK_ID % 13 == 12)); then
    note failure
    exit 3
fi
note success
