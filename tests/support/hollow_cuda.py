"""Libraries with NVIDIA's names whose functions do nothing, for the real CUDA provider to link.

With them it builds its sessions on a machine with no GPU, and so shows where it puts each node.
It computes nothing. But they tell if the host reads from the GPU while a stream is still at work.
"""

import collections
import json
import re
from pathlib import Path

from environments import call

RACE = "a copy overtakes a stream"  # On stderr.

_CUDNN_PARTS = "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled"
_ALLOCATE = "(void **result, size_t size) { *result = calloc(size + 1, 1); return 0; }"

# Stream 0 and stream 1 are the default stream, for which a plain copy waits.
_PRELUDE = f"""
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    enum {{ TO_HOST = 2 }};
    typedef struct {{ unsigned x, y, z; }} dim3;
    static int is_busy;
    static void check(int kind) {{ if (is_busy && kind == TO_HOST) fputs("{RACE}\\n", stderr); }}
"""
_COPY = """(void *target, void *source, size_t size, int kind) {
    check(kind);
    memmove(target, source, size);
    return 0;
}"""
_COPY_ON_STREAM = """(void *target, void *source, size_t size, int kind, size_t stream) {
    is_busy = stream > 1 && kind != TO_HOST;  /* To ordinary memory, this waits for its stream. */
    memmove(target, source, size);
    return 0;
}"""
_LAUNCH = """(dim3 grid, dim3 block, size_t shared, size_t stream) {
    is_busy |= stream > 1;
    return 0;
}"""
_BODIES = {
    "cudaMalloc(Host)?": _ALLOCATE,
    "cudaMemcpy": _COPY,
    "cudaMemcpyAsync": _COPY_ON_STREAM,
    "__cudaPushCallConfiguration": _LAUNCH,
    "cuda(Device|Event|Stream)Synchronize": "() { is_busy = 0; return 0; }",
    "cudaGetDeviceCount": "(int *count) { *count = 1; return 0; }",
    "cudaGetDevice": "(int *device) { *device = 0; return 0; }",
    "cudaMemGetInfo": "(size_t *free, size_t *all) { *free = *all = 1ul << 36; return 0; }",
    r"\w+Create(_v2|WithFlags)?": "(void **handle) { *handle = malloc(64); return 0; }",
    ".*": "() { return 0; }",
}


def build(provider, folder):
    """One in the folder for each library that the provider's file needs."""
    functions = collections.defaultdict(list)
    symbols = call("nm", "--dynamic", "--undefined-only", provider)
    for name, library in re.findall(r" (_*cu\w+)@(\S+)", symbols):
        functions[library].append(name)

    folder.mkdir()
    for library in re.findall(r"\[(libcu\S+)\]", call("readelf", "--dynamic", provider)):
        lines = [_PRELUDE]
        for name in functions[library]:
            body = next(body for names, body in _BODIES.items() if re.fullmatch(names, name))
            lines.append(f"long {name}{body}")
        (folder / "versions").write_text(f"{library} {{ global: *; }};")
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{library},--version-script={folder}/versions"]
        call("gcc", *flags, "-o", folder / library, "-xc", "-", input="\n".join(lines))
    return folder


def answer(env, program, *arguments):
    """The JSON that a program prints, in an environment in which ortboot.session() passes."""
    env.create("onnxruntime-gpu==1.26.0", "onnx")
    provider = env.site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    folder = build(provider, env.folder / "hollow")
    sources = {f"libcudnn_{part}.so.9": "/dev/null" for part in _CUDNN_PARTS.split()}
    sources["libcuda.so.1"] = Path(__file__).with_name("driver.c")
    for name, source in sources.items():
        call("gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name, "-xc", source)

    done = env.run("-c", program, *arguments, variables={"LD_LIBRARY_PATH": str(folder)})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
