"""Runs a function, an array, and a training that outlasts its time limit by way of a checkpoint."""

import time

import submitit


class Training(submitit.helpers.Checkpointable):
    """At the time limit or a preemption, this object is saved as it is and then called again."""

    def __init__(self) -> None:
        self.step = 0

    def __call__(self, steps: int) -> int:
        while self.step < steps:
            time.sleep(0.1)
            self.step += 1
        return self.step


executor = submitit.AutoExecutor("submitit-logs", cluster="allot")
executor.update_parameters(timeout_min=60, gpus_per_node=1, name="example")
print(executor.submit(pow, 2, 10).result())

executor.update_parameters(allot_gpus=0.25, allot_max_running=8)
print([job.result() for job in executor.map_array(pow, [2, 3, 4], [2, 2, 2])])

print(executor.submit(Training(), 10).result())
