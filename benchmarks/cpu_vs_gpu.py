"""CPU against GPU for ResNet-50, PP-OCR and BERT, and session()'s default against onnxruntime's.

    python benchmarks/cpu_vs_gpu.py [--rounds N]

It needs onnx, and rapidocr for PP-OCR.
"""

import argparse
import json
import subprocess
import sys
import tempfile

import fresh
import models
import tables

from ortboot import _models

PREAMBLE = """\
import json, random, statistics, time, numpy, ortboot
model, shape = {!r}, {!r}
makers = dict(
    theirs=lambda: ortboot.InferenceSession(model, providers=["CUDAExecutionProvider"]),
    ours=lambda: ortboot.session(model),
)

def ms(sess, shape, runs):
    assert sess.get_providers()[0] == "CUDAExecutionProvider"
    (argument,) = sess.get_inputs()
    feed = {{argument.name: numpy.ones(shape, "int64" if "int" in argument.type else "float32")}}
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        sess.run(None, feed)
        times.append((time.perf_counter() - start) * 1000)
    return times
"""
# Short runs differ by half from one process to the next, so the two sessions share one.
STEADY = """
sessions = {name: makers[name]() for name in random.sample(list(makers), 2)}
times = {name: [] for name in sessions}
for turn in range(22):
    for name, sess in sessions.items():
        times[name] += ms(sess, shape, 10)
result = {name: statistics.median(values[20:]) for name, values in times.items()}
print(json.dumps({**result, "ratio": result["ours"] / result["theirs"]}))
"""
# Here they do not, or one would find what cuDNN has compiled for the other.
NEW_SHAPES = """
sess = makers[{!r}]()
ms(sess, shape, 5)
times = [ms(sess, (1, 3, side, side + 32), 1)[0] for side in range(320, 640, 64)]
print(json.dumps(dict(ms=statistics.median(times))))
"""


def latency(cases):
    rows = []
    for title, model, arguments in cases:
        command = [sys.executable, "-m", "ortboot", "bench", model, "--json", *arguments]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        if not result["gpu"]:
            sys.exit(result["findings"][0]["message"])
        cpus, gpus = ([r for r in result["rows"] if r["provider"] == p] for p in ("CPU", "CUDA"))
        for cpu, gpu in zip(cpus, gpus, strict=True):
            times = (cpu["p50_ms"], gpu["p50_ms"], gpu["p99_ms"], gpu["no_copy_ms"])
            rows.append(
                [
                    title,
                    gpu["batch"],
                    *(f"{ms:.2f}" for ms in times),
                    f"{gpu['speedup']:.1f}",
                    f"{gpu['difference']:.0e}",
                ]
            )
    print(f"On {result['gpu']}, in ms:\n")
    tables.show(
        [
            "Model",
            "Batch",
            "CPU p50",
            "GPU p50",
            "GPU p99",
            "No copies",
            "Speed-up",
            "Difference",
        ],
        rows,
    )


def steady_state(cases, rounds):
    programs = {title: (PREAMBLE.format(*case) + STEADY, {}) for title, *case in cases}
    return [
        [title, result["theirs"], result["ours"], result["ratio"]]
        for title, result in fresh.medians(programs, rounds).items()
    ]


def new_shapes(title, model, shape, rounds):
    preamble = PREAMBLE.format(model, shape)
    programs = {name: (preamble + NEW_SHAPES.format(name), {}) for name in ("theirs", "ours")}
    theirs, ours = (result["ms"] for result in fresh.medians(programs, rounds).values())
    return [f"{title}, a new shape each run", theirs, ours, ours / theirs]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        resnet, bert = models.built(models.resnet50, folder), models.built(models.bert, folder)
        detection = models.pp_ocr("det")
        latency(
            [
                ("ResNet-50", resnet, ["--batch", "1,32"]),
                ("PP-OCRv4 detection", detection, ["--shape", "x=1x3x640x640", "--batch", "1"]),
                ("BERT-base", bert, ["--shape", "sequence=128", "--batch", "1,32"]),
            ]
        )
        detect = ("PP-OCRv4 detection", detection, (1, 3, 640, 640))
        cases = [
            ("ResNet-50", resnet, (1, 3, 224, 224)),
            ("ResNet-50, batch 32", resnet, (32, 3, 224, 224)),
            detect,
            ("PP-OCRv4 recognition", models.pp_ocr("rec"), (6, 3, 48, 320)),
            ("PP-OCR direction", models.pp_ocr("cls"), (6, 3, 48, 192)),
            ("Built-in model", _models.CONV, (1, 3, 224, 224)),
            ("BERT-base", bert, (1, 128)),
        ]
        rows = [*steady_state(cases, options.rounds), new_shapes(*detect, options.rounds)]
        tables.show(
            ["run(), ms", "onnxruntime's defaults", "`ortboot.session()`", "Ratio"],
            [[title, *(f"{figure:.3f}" for figure in figures)] for title, *figures in rows],
        )
