"""Runs an application through Airflow's own hook, as its operator does, and prints the outcome.

The arguments are the master, the REST port, the deploy mode, the program and its one argument. It is killed, as when a
task is cleared, once a file named `kill` exists.
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

master, rest_port, mode, program, argument = sys.argv[1:]
host, port = master.rsplit(":", 1)
extra = {"deploy-mode": mode, "rest-port": rest_port}
os.environ["AIRFLOW_CONN_SPARK"] = json.dumps({"conn_type": "spark", "host": host, "port": int(port), "extra": extra})

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowException

operator = SparkSubmitOperator(task_id="it", conn_id="spark", application=program, application_args=[argument])
hook = operator._get_hook()


def kill_when_asked():
    while not Path("kill").exists() or (mode == "cluster" and hook._driver_id is None):
        time.sleep(0.05)
    hook.on_kill()


threading.Thread(target=kill_when_asked, daemon=True).start()
try:
    hook.submit(program)
    if mode == "cluster":
        hook._start_driver_status_tracking()
    print("outcome:", hook._driver_status or "succeeded")
except AirflowException as error:
    print("outcome: raised", type(error).__name__, error)
