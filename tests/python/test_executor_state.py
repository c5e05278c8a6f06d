"""allot.Executor: what a process keeps from one call to the next, for the code of a script."""

import functools

import allot
import pytest
from daemons import script_output

pytestmark = pytest.mark.usefixtures("cluster")


def test_a_global_keeps_what_the_process_made_of_it_until_the_client_changes_it():
    source = """
import allot
cache, rate = {"models": {}}, 1
def load(): cache["models"]["a"] = rate
def look(): return cache["models"]["a"], rate
with allot.Executor(1, initializer=load) as pool:
    print(pool.submit(look).result())
    rate = 2
    print(pool.submit(look).result())
"""
    assert script_output(source) == "(1, 1)\n(1, 2)\n"


def test_an_object_that_the_initializer_has_loaded_stays_loaded():
    source = """
import allot, dataclasses
VERBOSE = False
@dataclasses.dataclass
class Prediction:
    weights: object = None
class Service:
    def __init__(self): self.latest, self.weights = Prediction(), None
    def predict(self): return VERBOSE, Prediction(self.weights)
service = Service()
def load(): service.weights = "loaded"
with allot.Executor(1, initializer=load) as pool:
    for VERBOSE in [False, False, True]:
        print(pool.submit(lambda: service.predict()).result() == (VERBOSE, Prediction("loaded")))
"""
    assert script_output(source) == "True\n" * 3


def test_the_initializer_may_set_a_class_attribute_and_replace_a_function():
    source = """
import allot
class Model:
    weights = None
def predict(): return "slow"
def load():
    global predict
    Model.weights, predict = "loaded", lambda: "compiled"
with allot.Executor(1, initializer=load) as pool:
    for _ in range(2):
        weights, speed, model = pool.submit(lambda: (Model.weights, predict(), Model())).result()
        print(weights, speed, type(model) is Model, Model.weights)
"""
    assert script_output(source) == "loaded compiled True None\n" * 2


def test_a_model_that_a_call_loads_is_loaded_once():
    source = """
import allot
loads = []
def call():
    if not loads: loads.append(object())
    return id(loads[0]), len(loads)
with allot.Executor(1) as pool:
    print(len({pool.submit(lambda: (call(), turn)[0]).result() for turn in range(5)}))
"""
    assert script_output(source) == "1\n"


def test_each_call_sees_the_globals_as_they_were_at_its_submission():
    source = """
import allot
config = {}
def look(): return activation, dict(config)
with allot.Executor(1) as pool:
    futures = []
    for config["step"], activation in enumerate([None, abs, None]):
        futures.append(pool.submit(look))
print([future.result() for future in futures] == [(None, {"step": 0}), (abs, {"step": 1}), (None, {"step": 2})])
"""
    assert script_output(source) == "True\n"


def test_a_change_in_place_that_cannot_reach_the_calls_is_warned_of():
    source = """
import allot, warnings
config = {"rate": 1}
with allot.Executor(1, initializer=lambda: config) as pool, warnings.catch_warnings(record=True) as caught:
    config["rate"] = 2
    print(pool.submit(lambda: config["rate"]).result(), caught[0].message)
"""
    assert script_output(source).startswith("1 config has changed in place")


def test_enums_and_abstract_classes_of_a_script_travel_both_ways():
    source = """
import abc, allot, enum, typing
class Colour(enum.Enum):
    RED = 1
class Shape(abc.ABC):
    @property
    def colour(self): return Colour.RED
class Point(typing.NamedTuple):
    x: int
with allot.Executor(1) as pool:
    for _ in range(2):
        print(pool.submit(lambda shape: (shape.colour, Point(1)), Shape()).result() == (Colour.RED, Point(1)))
"""
    assert script_output(source) == "True\n" * 2


def test_a_callable_has_no_memory_of_earlier_calls():
    def fit(seen, fold):
        seen.append(fold)
        return seen

    with allot.Executor(1) as pool:
        assert list(pool.map(functools.partial(fit, []), range(3))) == [[0], [1], [2]]


def test_the_caches_of_functools_work_in_a_script():
    source = """
import allot, functools, os
@functools.lru_cache(None)
def model(depth=1): return model(0) if depth else os.urandom(8)
class Data:
    @functools.cached_property
    def size(self): return 3
with allot.Executor(1) as pool:
    print(len({pool.submit(lambda: (model(), turn)[0]).result() for turn in range(3)}), pool.submit(lambda: Data().size).result())
"""
    assert script_output(source) == "1 3\n"


def test_a_global_that_cannot_be_sent_is_named():
    source = """
import allot, threading
guard = threading.Lock()
with allot.Executor() as pool:
    print(pool.submit(lambda: guard.locked()).exception())
"""
    assert script_output(source).startswith("guard cannot be sent")
