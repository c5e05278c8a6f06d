#!/usr/bin/env bash
# Starts or stops daemons in the background with the variables of spark-env.sh, for start-master.sh and its kin.
#
#     allot-daemon.sh start|stop master|worker [ARGUMENTS OF THE DAEMON]
set -o pipefail
shopt -s extglob
action=${1:-} role=${2:-}
if [[ ! $action =~ ^(start|stop)$ || ! $role =~ ^(master|worker)$ ]]; then
    echo "usage: allot-daemon.sh start|stop master|worker [ARGUMENT]..." >&2
    exit 2
fi
shift 2

here=$(dirname "$(readlink -f "$0")")
# shellcheck source=scripts/allot-env.sh
source "$here/allot-env.sh"
count=1
[[ $role == master ]] || count=${SPARK_WORKER_INSTANCES:-1}
[[ $count =~ ^[1-9][0-9]*$ ]] || fail "SPARK_WORKER_INSTANCES is \"$count\"; write a number from 1 on" 2

# A number alone may have gone to another process since, so a pid file also has the boot and the start time.
identity() {
    local stat fields
    stat=$(cat "/proc/$1/stat" 2>/dev/null) && read -ra fields <<<"${stat##*) }" && [[ ${fields[0]} != Z ]] &&
        echo "$(</proc/sys/kernel/random/boot_id) ${fields[19]}"
}

# Sets pid, if the process in this file still runs.
is_running() {
    local known
    [[ -f $1 ]] && { read -r pid && read -r known; } <"$1" && [[ $(identity "$pid") == "$known" ]]
}

start() {
    local file log ready="listening on " length news
    file=$pids/$(stem "$1").pid log=$logs/$(stem "$1").out
    if [[ $role == worker ]]; then
        ready="worker .* offers "
        # Each worker needs a folder of its own.
        if (($1 > 1)); then
            local -x SPARK_WORKER_DIR=${SPARK_WORKER_DIR:-$state/worker-$HOSTNAME}-$1
        fi
    fi
    shift
    if [[ -n ${SPARK_NO_DAEMONIZE+set} ]]; then
        ((count == 1)) || fail "SPARK_NO_DAEMONIZE is for one worker; unset it or SPARK_WORKER_INSTANCES" 2
        exec "$program" "$@"
    fi
    is_running "$file" && fail "the $role runs already, as process $pid; stop it first"
    { mkdir -p "$logs" "$pids" && : >>"$log" && : >"$file"; } || fail "cannot write there; set SPARK_LOG_DIR and SPARK_PID_DIR"
    length=$(wc -c <"$log")
    setsid nice -n "${SPARK_NICENESS:-0}" "$program" "$@" >>"$log" 2>&1 </dev/null &
    { echo $! && identity $!; } >"$file"
    until tail -c "+$((length + 1))" "$log" | grep "$ready" >/dev/null; do
        if ! is_running "$file"; then
            rm -f "$file"
            tail -c "+$((length + 1))" "$log" >&2
            fail "the $role has not started"
        fi
        sleep 0.05
    done
    echo "started the $role as process $!, logging to $log"
    [[ $role == worker ]] || return 0
    for _ in {1..100}; do
        news=$(tail -c "+$((length + 1))" "$log")
        [[ $news == *"registered as"* ]] && break
        is_running "$file" || fail "the worker has stopped: ${news##*$'\n'}"
        [[ $news == *"keeps trying"* ]] && break
        sleep 0.05
    done
    # Those of a log in text, and those of one in JSON.
    sed -n -e '/keeps trying/d' -e 's/^[^ ]* *WARN /warning: /p' -e '/"level":"warn"/Ip' <<<"$news" >&2
    # It may well be started before its master, so this is no failure.
    [[ $news == *"registered as"* ]] || echo "$action-$role.sh: it has not registered yet; its last words: ${news##*$'\n'}" >&2
}

stop() {
    if ! is_running "$1"; then
        rm -f "$1"
        echo "no $role to stop"
        return
    fi
    kill "$pid" || fail "process $pid cannot be stopped; use the account that started it"
    for _ in {1..1200}; do
        is_running "$1" || break
        sleep 0.05
    done
    is_running "$1" && fail "process $pid has not ended within a minute; see its log"
    rm -f "$1"
    echo "stopped the $role; running work goes on"
}

if [[ $action == stop ]]; then
    (($# == 0)) || fail "it takes no arguments" 2
    # However many there were when they were started.
    pattern=$(stem /)
    for file in "$pids/${pattern%/*}"+([0-9])"${pattern##*/}.pid"; do stop "$file"; done
    exit
fi

program=$(PATH=$here/../../bin:$PATH:$here/../target/release command -v "allot-$role") ||
    fail "allot-$role is not on the PATH; install it"
[[ " $* " == *" --help "* || $* == -h ]] && exec "$program" --help
if ((count > 1)) && [[ " $*" == *" --work-dir"* || " $*" == *" -d"* ]]; then
    fail "several workers cannot share --work-dir; set SPARK_WORKER_DIR, which is numbered for each" 2
fi
[[ $role == worker ]] || export SPARK_MASTER_HOST=$master_host
for ((instance = 1; instance <= count; instance++)); do start "$instance" "$@"; done
