"""Runs an Optuna study whose trials each get half a GPU. The study stays in this process, and needs no database."""

from concurrent.futures import FIRST_COMPLETED, Future, wait

import allot
import optuna

TRIALS, AT_ONCE = 40, 4


def train(rate: float) -> float:
    return (rate - 0.01) ** 2


study = optuna.create_study()
running: dict[Future[float], optuna.Trial] = {}
with allot.Executor(AT_ONCE, gpus=0.5) as pool:
    while running or len(study.trials) < TRIALS:
        while len(running) < AT_ONCE and len(study.trials) < TRIALS:
            trial = study.ask()
            running[pool.submit(train, trial.suggest_float("rate", 1e-4, 1, log=True))] = trial
        for future in wait(running, return_when=FIRST_COMPLETED).done:
            if error := future.exception():
                print("a trial has failed:", error)
                study.tell(running.pop(future), state=optuna.trial.TrialState.FAIL)
            else:
                study.tell(running.pop(future), future.result())
print(len(study.trials), "trials; the best rate is", study.best_params["rate"])
