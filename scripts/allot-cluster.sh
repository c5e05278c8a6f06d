#!/usr/bin/env bash
# Starts or stops the workers in conf/workers over ssh, and with `all` the master here too, for start-all.sh and its kin.
#
#     allot-cluster.sh start|stop all|workers
set -o pipefail
action=${1:-} role=${2:-}
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=scripts/allot-env.sh
source "$here/allot-env.sh"

# On a worker's machine: keeps the token from stdin where a worker looks for it, and starts the worker.
if [[ $action == join ]]; then
    folder=$state/masters/${3#spark://}
    if read -r token; then
        (umask 077 && mkdir -p "$folder" && echo "$token" >"$folder/.$$" && mv "$folder/.$$" "$folder/worker.token") ||
            fail "cannot keep the token in $folder; set XDG_STATE_HOME in spark-env.sh"
    fi
    exec "$here/start-worker.sh" "$3"
fi
[[ $action =~ ^(start|stop)$ && $role =~ ^(all|workers)$ ]] || fail "usage: allot-cluster.sh start|stop all|workers" 2
(($# == 2)) || fail "it takes no arguments; put settings in spark-env.sh" 2

list=${SPARK_WORKERS:-$SPARK_CONF_DIR/workers}
hosts=(localhost)
if [[ -n ${SPARK_WORKERS:-} || -e $list ]]; then
    [[ -f $list && -r $list ]] || fail "cannot read $list; it should have a host on each line" 2
    grep -qaP '\x00' "$list" && fail "$list is not plain text; save it as UTF-8" 2
    mapfile -t hosts < <(tr '\r' '\n' <"$list" | sed -e '1s/^\xef\xbb\xbf//' -e 's/#.*//' | tr -s '[:space:]' '\n' | awk 'NF && !seen[$0]++')
    ((${#hosts[@]} > 0)) || fail "$list names no host; add one on each line" 2
fi

# The file that the master on this machine last said it has.
token_file() {
    local folder
    folder=$(grep -aoP 'admin.token and worker.token are in \K[^"]+' "$logs/$(role=master stem 1).out" 2>/dev/null | tail -n 1)
    if [[ -n $folder && -r $folder/worker.token ]]; then echo "$folder/worker.token"; else echo /dev/null; fi
}

# Runs a command on one host, with this file as its input.
on_host() {
    local host=$1 input=$2 options
    shift 2
    read -ra options <<<"${SPARK_SSH_OPTS:--o StrictHostKeyChecking=accept-new}"
    if [[ $host == localhost ]]; then
        "$@"
    else
        # shellcheck disable=SC2029
        ssh "${options[@]}" -- "$host" "$(printf '%q ' "$@")"
    fi <"$input" 2>&1 | while IFS= read -r line; do echo "$host: $line"; done
}

on_all_hosts() {
    local input=$1 failed=() processes=() number
    shift
    for number in "${!hosts[@]}"; do
        on_host "${hosts[number]}" "$input" env "SPARK_HOME=${SPARK_HOME:-}" "SPARK_CONF_DIR=$SPARK_CONF_DIR" "$@" &
        processes+=($!)
        [[ -z ${SPARK_SSH_FOREGROUND+set} ]] || tail --pid=$! -s 0.05 -f /dev/null
    done
    for number in "${!hosts[@]}"; do
        wait "${processes[number]}" || failed+=("${hosts[number]}")
    done
    ((${#failed[@]} == 0)) || echo "$action-$role.sh: it has failed on ${failed[*]}; see above" >&2
    ((${#failed[@]} == 0))
}

# As in Spark, one daemon that runs already or cannot be reached does not hold up the others.
status=0
if [[ $action == start ]]; then
    [[ $role == workers ]] || "$here/start-master.sh" || status=1
    on_all_hosts "$(token_file)" "$here/allot-cluster.sh" join worker "spark://$master_host:${SPARK_MASTER_PORT:-7077}" || status=1
else
    on_all_hosts /dev/null "$here/stop-worker.sh" || status=1
    [[ $role == workers ]] || "$here/stop-master.sh" || status=1
fi
exit "$status"
