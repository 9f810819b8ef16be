"""The choice between the original model and the rewritten one, on a simulated GPU.

The costs are those measured on an H200, in ms. Each stream's total is held against the better of
the two models alone.
"""

import collections
import heapq
import os
import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import streams

from ortboot._session.varying.chooser import NEW, Chooser

pytestmark = pytest.mark.linux

SEEDS = range(int(os.environ.get("ORTBOOT_TEST_SEEDS", 1)))
RUNS = 4000


class Costs(NamedTuple):
    original_new: float
    original: float
    rewritten_new: float
    rewritten: float


WORKLOADS = {
    "recognition": Costs(183, 2.9, 6.0, 4.0),
    "detection": Costs(63, 4.3, 6.2, 5.3),
    "Piper": Costs(239, 11.9, 23.8, 18.0),
    "Kokoro": Costs(221, 68, 85, 75),
    "int8 MiniLM": Costs(10.1, 8.6, 3.2, 3.2),
    "a classifier": Costs(232, 2.0, 5.0, 3.9),
    "at batch 32": Costs(256, 26, 46, 44),
    "ResNet-50": Costs(106, 2.5, 7.8, 7.7),
}
workloads = pytest.mark.parametrize("costs", WORKLOADS.values(), ids=WORKLOADS)
releases = pytest.mark.parametrize("plans", [1, 8], ids=["1.26", "1.32"])


class Gpu:
    """Each run takes its cost, give or take a tenth. One in 500 meets a hiccup of 30 ms."""

    def __init__(self, costs, plans, seed=0, noise=0.1):
        self._noise = noise
        self.costs = costs
        self.now = 0
        self.plannings = 0
        self._planned = collections.deque(maxlen=plans)
        self._seen = set()
        self._chance = random.Random(seed)

    def seconds(self, shape, on_original):
        if not on_original:
            ms = self.costs.rewritten if shape in self._seen else self.costs.rewritten_new
            self._seen.add(shape)
        elif shape in self._planned:
            ms = self.costs.original
            self._planned.remove(shape)
        else:
            ms = self.costs.original_new
            self.plannings += 1
        if on_original:
            self._planned.append(shape)
        hiccup = 30 * (self._chance.random() < 0.002)
        return (ms * (1 + self._chance.uniform(-self._noise, self._noise)) + hiccup) / 1000

    def run(self, chooser, key, shape=None):
        """Whether it went to the original. `shape` is the one inside the model, if that differs."""
        turn = chooser.choose(key)
        start = self.now
        self.now += self.seconds(key if shape is None else shape, turn.plan is not None)
        chooser.record(turn, start, self.now)
        return turn.plan is not None


def best_alone(costs, plans, stream):
    gpus = {on_original: Gpu(costs, plans) for on_original in (True, False)}
    return min(sum(gpu.seconds(one, path) for one in stream) for path, gpu in gpus.items())


def ratio(costs, plans, stream, seed=0, told=None, noise=0.1):
    gpu = Gpu(costs, plans, seed, noise)
    chooser = Chooser(told or plans)
    for shape in stream:
        gpu.run(chooser, shape)
    return gpu.now / best_alone(costs, plans, stream)


@releases
@workloads
def test_one_shape_is_as_fast_as_on_the_better_model_after_a_warm_up(costs, plans):
    for seed in SEEDS:
        gpu = Gpu(costs, plans, seed)
        chooser = Chooser(plans)
        for _ in range(200):
            gpu.run(chooser, 0)
        warm = gpu.now
        for _ in range(RUNS):
            gpu.run(chooser, 0)
        # A hiccup adds 0.06 ms to the mean of either.
        assert (gpu.now - warm) / RUNS * 1000 < 1.05 * (min(costs.original, costs.rewritten) + 0.06)


@pytest.mark.slow
@releases
@workloads
def test_the_usual_streams(costs, plans):
    for seed in SEEDS:
        usual = {
            "all new": streams.in_spells(1, RUNS),
            **{f"{count} in turn": streams.in_turn(count, RUNS) for count in (2, 19)},
            **{f"spells of {n}": streams.in_spells(n, RUNS) for n in (10, 100, 1000)},
            **{f"{hot} hot": streams.hot_among_many(hot, RUNS, seed) for hot in (1, 3)},
            "spells of 100, which come back": [n % 19 for n in streams.in_spells(100, RUNS)],
        }
        ratios = {name: ratio(costs, plans, stream, seed) for name, stream in usual.items()}
        assert {name: found for name, found in ratios.items() if found > 1.25} == {}


@pytest.mark.slow
@workloads
def test_noisy_times_do_not_put_the_chooser_off_planning(costs):
    for seed in range(5):
        for length in (100, 1000):
            assert ratio(costs, 1, streams.in_spells(length, RUNS), seed, noise=0.5) < 1.25


@releases
@workloads
def test_spells_of_any_length(costs, plans):
    for seed in SEEDS:
        chance = random.Random(seed)
        longest = chance.choice([30, 300])
        shapes = chance.choice([3, 12, 1000])
        stream = []
        while len(stream) < RUNS:
            stream += [chance.randrange(shapes)] * chance.randint(1, longest)
        assert ratio(costs, plans, stream, seed) < 1.5


@releases
@workloads
@pytest.mark.parametrize("kept_for", [0, 1, 5])
def test_a_stream_that_drops_each_shape_just_after_its_planning(costs, plans, kept_for):
    gpu = Gpu(costs, plans)
    chooser = Chooser(plans)
    stream = []
    shape = planned_runs = 0
    for _ in range(RUNS):
        stream.append(shape)
        planned_runs += gpu.run(chooser, shape)
        if planned_runs > kept_for:
            shape += 1
            planned_runs = 0
    assert gpu.now < 2 * best_alone(costs, plans, stream)


def test_two_shapes_in_turn_do_not_take_the_one_plan_from_each_other():
    gpu = Gpu(WORKLOADS["ResNet-50"], plans=1)
    chooser = Chooser(1)
    on_original = [shape for shape in streams.in_turn(2, RUNS) if gpu.run(chooser, shape)]
    assert gpu.plannings == 1 and len(on_original) > 0.45 * RUNS


@workloads
def test_a_release_that_keeps_fewer_plans_than_it_is_thought_to(costs):
    assert ratio(costs, 1, streams.in_turn(2, RUNS), told=8) < 1.25
    assert ratio(costs, 7, streams.in_turn(8, RUNS), told=8) < 1.5


@releases
@pytest.mark.parametrize("keys", [1, 30])
def test_a_model_whose_values_decide_its_shapes(plans, keys):
    """Piper draws each sound's duration, so the original plans at every run."""
    gpu = Gpu(WORKLOADS["Piper"], plans)
    chooser = Chooser(plans)
    for run in range(RUNS):
        gpu.run(chooser, run % keys, shape=run)
    assert gpu.now < 1.05 * best_alone(gpu.costs, plans, range(RUNS))


@pytest.mark.parametrize("length", [1, 10])
def test_new_shapes_move_too_where_the_original_is_faster_at_those(length):
    """As with a small quantised model on a weak GPU."""
    gpu = Gpu(Costs(4.2, 4, 12, 12), plans=8)
    chooser = Chooser(8)
    stream = streams.in_spells(length, 3 * RUNS)
    on_original = [gpu.run(chooser, shape) for shape in stream]
    assert sum(on_original[-1000:]) > (950 if length == 1 else 600)
    assert NEW in [moved.key for moved in chooser.moved()]


def test_a_shape_moves_back_when_the_rewritten_model_becomes_the_faster():
    """It was timed while other work slowed it down."""
    gpu = Gpu(Costs(10.1, 8.6, 20, 20), plans=1)
    chooser = Chooser(1)
    assert [gpu.run(chooser, 0) for _ in range(100)][-1]
    gpu.costs = WORKLOADS["int8 MiniLM"]
    assert sum([gpu.run(chooser, 0) for _ in range(3000)][-1000:]) < 50


@releases
def test_runs_that_wait_for_the_planning_do_not_count_against_it(plans):
    """Eight threads take turns. Each run on the original ends no sooner than its planning does."""
    gpu = Gpu(WORKLOADS["recognition"], plans)
    chooser = Chooser(plans)
    running = []
    planned_at = on_rewritten = 0
    for number in range(RUNS):
        if len(running) == 8:
            gpu.now, _, start, turn = heapq.heappop(running)
            chooser.record(turn, start, gpu.now)
        turn = chooser.choose(0)
        end = gpu.now + gpu.seconds(0, turn.plan is not None)
        if turn.plan:
            planned_at = planned_at or end
            end = max(end, planned_at)
        on_rewritten += turn.plan is None
        heapq.heappush(running, (end, number, gpu.now, turn))
    assert on_rewritten < 150


@releases
def test_real_threads(plans):
    chooser = Chooser(plans)

    def work(seed):
        gpu = Gpu(WORKLOADS["at batch 32"], plans=8, seed=seed)
        stream = streams.hot_among_many(3, RUNS, seed, many=5000)
        for shape in stream:
            gpu.run(chooser, shape)
            assert len(chooser.moved()) <= plans

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)
    assert chooser._number == 8 * RUNS and len(chooser._shapes) == 1024


def test_its_memory_is_flat_over_10000_shapes():
    chooser = Chooser(8)
    held = []
    tracemalloc.start()
    try:
        for shape in range(10_000):
            for run in range(5):
                chooser.record(chooser.choose(shape), run, run + 0.5)
            if shape in (2_999, 9_999):
                held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert held[1] < 1.1 * held[0] < 2 * 2**20
