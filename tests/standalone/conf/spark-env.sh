# shellcheck shell=bash disable=SC2034
SPARK_MASTER_HOST=gpu-box-1
SPARK_WORKER_CORES=2
SPARK_WORKER_MEMORY=3g
SPARK_WORKER_DIR=$HOME/work-$HOSTNAME
SPARK_LOCAL_DIRS=$HOME/scratch-$HOSTNAME
SPARK_LOG_DIR=$HOME/logs
SPARK_PID_DIR=$HOME/pids
SPARK_WORKER_OPTS="-Dspark.worker.resource.gpu.amount=1 -Dspark.worker.resourcesFile=$SPARK_CONF_DIR/gpus.json"
