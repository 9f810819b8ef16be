"""Models whose input sizes vary in real use, and inputs for them."""

import functools
import random
from collections.abc import Callable
from typing import NamedTuple

import models
import numpy
from PIL import Image, ImageDraw, ImageFont

_TEXT = "the quick brown fox jumps over a lazy dog while seven printers hum in their room"
# "The quick brown fox jumps over the dog. ", in Kokoro's tokens.
_SPOKEN = [81, 83, 16, 53, 65, 156, 102, 53, 16, 44, 123, 156, 43, 135, 56, 16, 48, 156, 69, 53]
_SPOKEN += [61, 16, 46, 147, 156, 138, 55, 58, 61, 16, 156, 57, 135, 64, 85, 16, 81, 83, 16, 46]
_SPOKEN += [156, 76, 92, 4, 16]


class Workload(NamedTuple):
    title: str
    path: Callable[[str], str]  # Is given a folder in which to build the model.
    sizes: list
    feed: Callable[..., dict]  # Is given one of the sizes.


def page(height, width, seed=0):
    """Lines of text of many lengths, black on white, as an array of bytes."""
    chance = random.Random(seed)
    image = Image.new("RGB", (width, height), "white")
    for top in range(8, height - 36, 44):
        line = " ".join(chance.choices(_TEXT.split(), k=chance.randint(2, 2 + width // 70)))
        ImageDraw.Draw(image).text((8, top), line, "black", ImageFont.load_default(26))
    return numpy.array(image)


def _pages(batch, height, width):
    pages = numpy.stack([page(height, width, seed) for seed in range(batch)])
    return numpy.ascontiguousarray(pages.transpose(0, 3, 1, 2) / 127.5 - 1, "float32")


def _phonemes(count):
    """With no noise, so that two runs can be compared."""
    return {
        "input": numpy.random.default_rng(count).integers(3, 60, (1, count)),
        "input_lengths": numpy.array([count]),
        "scales": numpy.array([0, 1, 0], "float32"),
    }


def _tokens(count, batch=8):
    ids = numpy.random.default_rng(count).integers(1000, 20_000, (batch, count))
    return {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}


def _sentence(count):
    """For Kokoro, with a voice of zeros, since its voices are no part of the model."""
    ids = [0, *(_SPOKEN * 2)[: count - 2], 0]
    style = numpy.zeros((1, 256), "float32")
    return {"input_ids": numpy.array([ids]), "style": style, "speed": numpy.ones(1, "float32")}


_SIDES = range(512, 737, 32)

WORKLOADS = [
    Workload(
        "PP-OCR recognition",
        lambda folder: models.pp_ocr("rec"),
        list(range(168, 241, 4)),
        lambda width: {"x": _pages(6, 48, width)},
    ),
    Workload(
        "PP-OCR detection",
        lambda folder: models.pp_ocr("det"),
        [(height, width) for height in _SIDES for width in _SIDES][::3],
        lambda sides: {"x": _pages(1, *sides)},
    ),
    Workload("Piper", lambda folder: models.piper(), list(range(83, 111, 2)), _phonemes),
    Workload(
        "ResNet-50",
        functools.partial(models.built, models.resnet50_of_any_size),
        list(range(240, 385, 8)),
        lambda height: {"input": _pages(1, height, 320)},
    ),
]

_PAGE_SIDES = range(736, 929, 32)

# Trained models, at the sizes of their real use.
REAL_WORKLOADS = {
    "rec": WORKLOADS[0]._replace(sizes=list(range(320, 465, 8))),
    "det": WORKLOADS[1]._replace(
        sizes=[(height, width) for height in _PAGE_SIDES[:3] for width in _PAGE_SIDES]
    ),
    "piper": WORKLOADS[2]._replace(sizes=list(range(80, 111, 2))),
    "kokoro": Workload("Kokoro", lambda _: models.kokoro(), list(range(50, 69)), _sentence),
    "kokoro8": Workload(
        "Kokoro in int8", lambda _: models.kokoro_in_int8(), list(range(50, 69)), _sentence
    ),
    "minilm": Workload("MiniLM", lambda _: models.minilm(), list(range(40, 71)), _tokens),
    "minilm8": Workload(
        "MiniLM in int8", lambda _: models.minilm_in_int8(), list(range(40, 71)), _tokens
    ),
}
