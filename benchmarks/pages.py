"""RapidOCR, which knows nothing of ortboot, reads drawn pages. `workloads.py pages` starts this.

    python benchmarks/pages.py (cpu | cuda)

It prints, as JSON: the median ms a page, that of the page's runs of models alone, and the words.
"""

import json
import statistics
import sys
import time

import fresh  # noqa: F401  # It puts tools/ on the path.
from onnxruntime import InferenceSession
from rapidocr import RapidOCR
from varying_inputs import page

PAGES = 8  # Beside the first, which starts the sessions up.


def time_each_run(ms_in_models):
    """From here on, each run's time is added to the list's last element."""
    run = InferenceSession.run

    def timed_run(*arguments):
        start = time.perf_counter()
        outputs = run(*arguments)
        ms_in_models[-1] += (time.perf_counter() - start) * 1000
        return outputs

    InferenceSession.run = timed_run


def main():
    use_cuda = sys.argv[1] == "cuda"
    params = {"EngineConfig.onnxruntime.use_cuda": use_cuda, "Global.log_level": "error"}
    engine = RapidOCR(params=params)

    times = []
    in_models = []
    words = []
    time_each_run(in_models)
    for seed in range(1 + PAGES):
        image = page(760 + 37 * seed, 1100 - 41 * seed, seed)
        in_models.append(0)
        start = time.perf_counter()
        words += " ".join(engine(image).txts).split()
        times.append((time.perf_counter() - start) * 1000)
    print(json.dumps([statistics.median(times[1:]), statistics.median(in_models[1:]), words]))


if __name__ == "__main__":
    main()
