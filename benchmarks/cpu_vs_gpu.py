"""CPU against GPU for ResNet-50, PP-OCR and BERT, and session()'s default against onnxruntime's.

    python benchmarks/cpu_vs_gpu.py [--rounds N] [--chart FILE]

It needs onnx, rapidocr (for PP-OCR) and, for the chart, matplotlib.
"""

import argparse
import json
import subprocess
import sys
import tempfile

import fresh
import models

from ortboot import _models

DEFAULTS = """\
import json, statistics, time, numpy, ortboot
model, shape = {!r}, {!r}
sess = {}
assert sess.get_providers()[0] == "CUDAExecutionProvider"
(argument,) = sess.get_inputs()

def ms(shape, runs):
    feed = {{argument.name: numpy.ones(shape, "int64" if "int" in argument.type else "float32")}}
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        sess.run(None, feed)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000

ms(shape, 50)
result = {{"steady": ms(shape, 300)}}
if {}:
    sides = range(320, 640, 64)
    result["new"] = statistics.median(ms((1, 3, side, side + 32), 1) for side in sides)
print(json.dumps(result))
"""
SESSIONS = (
    "ortboot.InferenceSession(model, providers=['CUDAExecutionProvider'])",
    "ortboot.session(model)",
)


def latency(cases):
    rows, chart = [], []
    for title, model, arguments in cases:
        command = [sys.executable, "-m", "ortboot", "bench", model, "--json", "--tune", *arguments]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        if not result["gpu"]:
            sys.exit(result["findings"][0]["message"])
        cpus, gpus = ([r for r in result["rows"] if r["provider"] == p] for p in ("CPU", "CUDA"))
        best = min((t for t in result["tuning"] if t["p50_ms"]), key=lambda trial: trial["p50_ms"])
        for cpu, gpu in zip(cpus, gpus, strict=True):
            times = (cpu["p50_ms"], gpu["p50_ms"], gpu["p99_ms"], gpu["no_copy_ms"])
            tuned = f"{best['p50_ms']:.2f} ({best['name']})" if gpu is gpus[0] else ""
            rows.append(
                [
                    title,
                    gpu["batch"],
                    *(f"{ms:.2f}" for ms in times),
                    f"{gpu['speedup']:.1f}",
                    f"{gpu['difference']:.0e}",
                    tuned,
                ]
            )
        chart.append((title, cpus[0]["p50_ms"], gpus[0]["p50_ms"]))
    print(f"On {result['gpu']}, in ms:\n")
    fresh.table(
        [
            "Model",
            "Batch",
            "CPU p50",
            "GPU p50",
            "GPU p99",
            "No copies",
            "Speed-up",
            "Difference",
            "Tuned",
        ],
        rows,
    )
    return result["gpu"], chart


def defaults(cases, rounds):
    rows = []
    for title, model, shape, changing in cases:
        programs = {code: (DEFAULTS.format(model, shape, code, changing), {}) for code in SESSIONS}
        theirs, ours = fresh.medians(programs, rounds).values()
        for key, label in (("steady", title), ("new", f"{title}, a new shape each run")):
            if key in ours:
                rows.append(
                    [
                        label,
                        f"{theirs[key]:.3f}",
                        f"{ours[key]:.3f}",
                        f"{ours[key] / theirs[key]:.3f}",
                    ]
                )
    fresh.table(["run(), ms", "onnxruntime's defaults", "`ortboot.session()`", "Ratio"], rows)


def draw(gpu, chart, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.6), layout="constrained")
    axes = figure.subplots()
    for column, label, colour, shift in ((1, "CPU", "#8a94a0", -0.2), (2, gpu, "#2a7f3f", 0.2)):
        places = [index + shift for index in range(len(chart))]
        bars = axes.barh(places, [row[column] for row in chart], 0.38, color=colour, label=label)
        axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set_yticks(range(len(chart)), [row[0] for row in chart])
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("median latency at batch 1, ms")
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", metavar="FILE")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        resnet, bert = models.built(models.resnet50, folder), models.built(models.bert, folder)
        detection = models.pp_ocr("det")
        gpu, chart = latency(
            [
                ("ResNet-50", resnet, ["--batch", "1,32"]),
                ("PP-OCRv4 detection", detection, ["--shape", "x=1x3x640x640", "--batch", "1"]),
                ("BERT-base", bert, ["--shape", "sequence=128", "--batch", "1,32"]),
            ]
        )
        if options.chart:
            draw(gpu, chart, options.chart)
        defaults(
            [
                ("ResNet-50", resnet, (1, 3, 224, 224), False),
                ("ResNet-50, batch 32", resnet, (32, 3, 224, 224), False),
                ("PP-OCRv4 detection", detection, (1, 3, 640, 640), True),
                ("PP-OCRv4 recognition", models.pp_ocr("rec"), (6, 3, 48, 320), False),
                ("PP-OCR direction", models.pp_ocr("cls"), (6, 3, 48, 192), False),
                ("Built-in model", _models.CONV, (1, 3, 224, 224), False),
                ("BERT-base", bert, (1, 128), False),
            ],
            options.rounds,
        )
