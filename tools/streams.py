"""Streams of input shapes, as numbers, for the tests and the benchmark of tune()'s choice."""

import random


def in_spells(length, count):
    """Each shape comes so many times in a row, and then never again."""
    return [run // length for run in range(count)]


def in_turn(shapes, count):
    return [run % shapes for run in range(count)]


def hot_among_many(hot, count, seed=0, share=0.8, many=500):
    """A few shapes have this share of the runs."""
    chance = random.Random(seed)
    return [
        chance.randrange(hot) if chance.random() < share else chance.randrange(hot, many)
        for _ in range(count)
    ]
