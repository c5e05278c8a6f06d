# shellcheck shell=bash disable=SC2034,SC2154
# Sourced by the scripts that start and stop daemons, once they have set action and role. It loads spark-env.sh.
fail() {
    echo "$action-$role.sh: $1" >&2
    exit "${2:-1}"
}

export SPARK_CONF_DIR=${SPARK_CONF_DIR:-${SPARK_HOME:+$SPARK_HOME/conf}}
if [[ -n $SPARK_CONF_DIR && -e $SPARK_CONF_DIR/spark-env.sh ]]; then
    if ! { [[ -r $SPARK_CONF_DIR/spark-env.sh ]] && bash -n "$SPARK_CONF_DIR/spark-env.sh"; }; then
        fail "cannot read $SPARK_CONF_DIR/spark-env.sh; mend it" 2
    fi
    grep -q $'\r$' "$SPARK_CONF_DIR/spark-env.sh" && fail "$SPARK_CONF_DIR/spark-env.sh has Windows line ends; save it with LF" 2
    set -a
    # shellcheck source=/dev/null
    source "$SPARK_CONF_DIR/spark-env.sh"
    set +a
fi

state=${XDG_STATE_HOME:-$HOME/.local/state}/allot
logs=${SPARK_LOG_DIR:-$state/logs} pids=${SPARK_PID_DIR:-$state/pids}
# Spark's script has the master listen on the machine's name, and those who start workers rely on that.
master_host=${SPARK_MASTER_HOST:-${SPARK_LOCAL_IP:-$(hostname -f 2>/dev/null || echo "$HOSTNAME")}}

# Hosts often share these folders.
stem() { echo "allot-${SPARK_IDENT_STRING:-$(id -un)}-$role-$1-$HOSTNAME"; }
