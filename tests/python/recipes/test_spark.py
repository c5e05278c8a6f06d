"""Spark from PyPI, submitted from Python."""

import os
import subprocess
import sys
from pathlib import Path

import allot
import pytest
from daemons import REPOSITORY

SPARK = REPOSITORY / "target/tools/spark-4/bin"
PROGRAM = """
from pyspark import SparkContext
with SparkContext() as context:
    print("sum:", context.parallelize(range(100), 2).sum())
"""


@pytest.fixture
def spark_cluster(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{SPARK}:{os.environ['PATH']}")
    home = subprocess.check_output([SPARK / "python3", SPARK / "find_spark_home.py"], text=True).strip()
    monkeypatch.setenv("SPARK_HOME", home)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    with allot.local(fake="gpu=1") as cluster:
        yield cluster


def test_a_driver_runs_in_cluster_mode(spark_cluster):
    Path("app.py").write_text(PROGRAM)
    driver = spark_cluster.spark_submit(["--total-executor-cores", "1", "--conf", "spark.ui.enabled=false", "app.py"])
    assert "sum: 4950" in driver.wait(check=True).logs().stdout


def test_a_refusal_has_its_reason(spark_cluster):
    with pytest.raises(allot.BadRequest, match="no application was named"):
        spark_cluster.spark_submit(["--name", "nothing"])
