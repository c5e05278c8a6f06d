"""Optuna from PyPI."""

from daemons import EXAMPLES, python


def test_the_example_completes_a_study_on_the_cluster(cluster):
    ended = python(EXAMPLES / "with_optuna.py")
    assert ended.stdout.startswith("40 trials; the best rate is"), ended.stderr
    assert {app.show()["request"]["resources"]["gpu"] for app in cluster.apps()} == {"0.5"}
