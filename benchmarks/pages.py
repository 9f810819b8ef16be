"""RapidOCR, which knows nothing of ortboot, reads drawn pages. `workloads.py pages` starts this.

    python benchmarks/pages.py (cpu | cuda)

It prints the median ms a page, and the words, as JSON.
"""

import json
import statistics
import sys
import time

import fresh  # noqa: F401  # It puts tools/ on the path.
from rapidocr import RapidOCR
from varying_inputs import page

PAGES = 8  # Beside the first, which starts the sessions up.


def main():
    use_cuda = sys.argv[1] == "cuda"
    params = {"EngineConfig.onnxruntime.use_cuda": use_cuda, "Global.log_level": "error"}
    engine = RapidOCR(params=params)

    times = []
    words = []
    for seed in range(1 + PAGES):
        image = page(760 + 37 * seed, 1100 - 41 * seed, seed)
        start = time.perf_counter()
        words += " ".join(engine(image).txts).split()
        times.append((time.perf_counter() - start) * 1000)
    print(json.dumps([statistics.median(times[1:]), words]))


if __name__ == "__main__":
    main()
