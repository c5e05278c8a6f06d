"""Scores texts on quarters of GPUs, with a model that each process loads once."""

import os

import allot

model: dict[str, int] = {}


def load_model() -> None:
    global model
    print("loading the model on GPU", os.environ["CUDA_VISIBLE_DEVICES"])
    model = {"good": 1, "bad": -1}


def score(text: str) -> int:
    return sum(model.get(word, 0) for word in text.split())


with allot.Executor(gpus=0.25, initializer=load_model) as pool:
    print("total:", sum(pool.map(score, ["good good", "bad", "not bad, good"] * 100)))
