"""tune() on a real GPU: right under load, and out of each trap that CUDA graphs have."""

import textwrap

import pytest
from machine import CONV, PROJECT, codes

pytestmark = pytest.mark.gpu
START = """\
import collections, numpy, onnx.parser, ortboot, pytest, threading, types
from ortboot._models import difference
import ortboot._tune.tuner
ortboot._tune.tuner._WORTHWHILE = 0  # On a GPU that other tests share, any graph can seem slow.
ortboot._tune.tuner._helps_threads = lambda *_: True  # Likewise, and however small the model.
random = numpy.random.default_rng(0)
def image(side, batch=1):
    return dict(input=random.standard_normal((batch, 3, side, side), "f"))
def parse(text):
    header = '<ir_version: 8, opset_import: ["": 17]> '
    return onnx.parser.parse_model(header + text).SerializeToString()
def no_plain(fast):
    "From here on, only a graph can answer."
    plain, fast._sess = fast.session, None
    return plain
"""
CHAIN = "a = Relu(x) b = Tanh(a) c = Neg(b) d = Exp(c) e = Sin(d) z = Add(e, x)"


def run(host, code):
    host.path.append(PROJECT / "tools")
    return host.run(START + textwrap.dedent(code))


def test_10000_runs_on_16_threads_beside_a_busy_session(host):
    worst = run(
        host,
        f"""
        from concurrent.futures import ThreadPoolExecutor
        sides = (32, 48, 64)
        fast = ortboot.tune({CONV!r}, [image(side) for side in sides], max_graphs=2)
        for graphs in fast._graphs.values():
            graphs._most_runs = 3  # Two runs replay and one waits, whatever speed was measured.
        assert [one.graph for one in fast.tuning] == [True] * 3, fast.tuning
        plain, plain_runs = fast.session, []
        class Counted:
            def __getattr__(self, name):
                if name == "run":
                    plain_runs.append(None)
                return getattr(plain._sess, name)
        fast._sess = Counted()
        feeds = [image(side) for side in sides for _ in range(333)]
        expected = [plain.run(None, feed) for feed in feeds]
        assert min(map(difference, expected, expected[1:])) > 0.002  # A stale result would show.

        other, stop = ortboot.session({CONV!r}), threading.Event()
        def keep_busy():
            feed = image(96)
            first, runs = other.run(None, feed), 0
            while not stop.is_set():
                assert difference(other.run(None, feed), first) < 0.001
                runs += 1
            return runs
        def one(index):
            return difference(fast.run(None, feeds[index]), expected[index])
        with ThreadPoolExecutor(1) as aside, ThreadPoolExecutor(16) as pool:
            busy = aside.submit(keep_busy)
            try:
                differences = list(pool.map(one, random.integers(len(feeds), size=10000).tolist()))
            finally:
                stop.set()
            assert busy.result() > 10
        assert 0 < len(plain_runs) < 9900, len(plain_runs)  # Both paths have served.
        answer(max(differences))
    """,
    )
    assert worst <= 0.001


def test_several_shapes_of_a_model_with_concat(host):
    """Before 1.30, several graphs in one session gave wrong results for DenseNet."""
    import models

    path = models.built(models.densenet121, host.folder)
    worst = run(
        host,
        f"""
        fast = ortboot.tune({path!r}, [image(224, batch) for batch in (1, 2, 3)], max_graphs=1)
        assert all(one.graph for one in fast.tuning), fast.tuning
        feeds = [image(224, batch) for batch in (1, 1, 2, 2, 3, 3)]
        expected = [fast.session.run(None, feed) for feed in feeds]
        order = (0, 2, 4, 1, 3, 5, 0)
        answer(max(difference(fast.run(None, feeds[n]), expected[n]) for n in order))
    """,
    )
    assert worst <= 0.001


MODELS = {
    "random": ("", "r = RandomNormalLike(z) y = Add(z, r)", "random operators"),
    "data-dependent": ("", "n = NonZero(a) y = Cast<to = 1>(n)", "depend on data"),
    "on the CPU": ("", "w = Det(z) y = Add(z, w)", "on the CPU"),
    "control flow": (
        ", bool flag",
        "y = If(flag) <then_branch = t() => (float[?, ?] p) {p = Neg(z)},"
        " else_branch = u() => (float[?, ?] q) {q = Abs(z)}>",
        "control flow",
    ),
    "a shape as input": (", int64[2] shape", "y = Reshape(z, shape)", "the input 'shape'"),
    "wide Concat": ("", f"y = Concat<axis = 0>({', '.join(['z', 'a', 'x'] * 14)})", None),
    "shape nodes": (
        "",
        "s = Shape(x) i = Constant<value = int64[2] {1, 0}>() t = Gather(s, i) y = Reshape(z, t)",
        None,
    ),
}


def test_what_a_graph_cannot_serve_goes_plain_and_all_is_right(host):
    outcomes = run(
        host,
        f"""
        outcomes = dict()
        for name, (inputs, nodes, _) in {MODELS!r}.items():
            body = {CHAIN!r} + " " + nodes
            model = parse("g(float[n, n] x" + inputs + ") => (float[?, ?] y) {{" + body + "}}")
            def feed(turn):
                more = dict(flag=numpy.array(turn == 0), shape=numpy.array([2, 8][::1 - 2 * turn]))
                values = dict(x=random.standard_normal((4, 4), "f"), **more)
                return {{key: values[key] for key in values if key == "x" or key in inputs}}
            fast, other = ortboot.tune(model, feed(0)), feed(1)
            apart = difference(fast.run(None, other), fast.session.run(None, other))
            assert (apart > 0.01) if name == "random" else (apart <= 0.001), name
            outcomes[name] = fast.tuning[0].reason
        answer(outcomes)
    """,
    )
    print(outcomes)
    assert outcomes["shape nodes"] is None
    for name, (_, _, reason) in MODELS.items():
        assert reason is None or reason in outcomes[name], outcomes


def test_a_shape_that_is_an_input_is_never_stale(host):
    """The example's shape is the only valid one of its range, so no other is there to compare."""
    reason = run(
        host,
        f"""
        body = {CHAIN!r} + " y = Reshape(z, shape)"
        model = parse("g(float[4, 6] x, int64[3] shape) => (float[?, ?, ?] y) {{" + body + "}}")
        x = random.standard_normal((4, 6), "f")
        fast = ortboot.tune(model, dict(x=x, shape=numpy.array([2, 3, 4])))
        assert fast.run(None, dict(x=x, shape=numpy.array([4, 3, 2])))[0].shape == (4, 3, 2)
        answer(fast.tuning[0].reason)
    """,
    )
    assert "the input 'shape'" in reason


def test_gather_nd_is_right_and_the_gpu_stays(host):
    """In the builds for CUDA 12, it copies a table from host memory that it then frees."""
    reason = run(
        host,
        f"""
        import tuned_operators
        body = {CHAIN!r} + " y = GatherND(z, at)"
        inputs = "float[2, 512, 768] x, int64[64, 2] at"
        model = parse("g(" + inputs + ") => (float[64, 768] y) {{" + body + "}}")
        def feed():
            at = random.integers(0, [2, 512], (64, 2))
            return dict(x=random.standard_normal((2, 512, 768), "f"), at=at)
        fast = ortboot.tune(model, feed())
        for _ in range(10):
            tuned_operators.churn()
            other = feed()
            assert difference(fast.run(None, other), fast.session.run(None, other)) <= 0.001
        answer(fast.tuning[0].reason)
    """,
    )
    print(reason)
    assert reason is None or "host memory" in reason or "capture failed" in reason


def test_the_drivers_own_nodes_are_judged(host):
    reasons = run(
        host,
        f"""
        from ortboot._gpu import driver
        from ortboot._tune import nodes, obstacles
        from ortboot._tune.stream import Stream
        sess, stream, reasons = ortboot.session({CONV!r}), Stream(0), []
        with stream:
            handle = ctypes.c_void_p(stream.open())
            pageable = numpy.zeros(64, "uint8")
            pinned = numpy.frombuffer(stream.pinned(64), "uint8")
            one, other = stream.on_gpu(64), stream.on_gpu(64)
            def fill(address):
                size = ctypes.c_size_t(64)
                driver.call("cuMemsetD8Async", ctypes.c_void_p(address), 0, size, handle)
            callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(print)
            for work in (
                lambda: stream.copy(one, other, 64),
                lambda: stream.copy(one, pinned.ctypes.data, 64),
                lambda: fill(one),
                lambda: stream.copy(one, pageable.ctypes.data, 64),
                lambda: stream.copy(pinned.ctypes.data, one, 64),
                lambda: driver.call("cuLaunchHostFunc", handle, callback, None),
            ):
                try:
                    reasons.append(nodes.check(stream.record(work)))
                except obstacles.NoGraph as error:
                    reasons.append(str(error))
        answer(reasons)
    """,
    )
    assert reasons[:3] == [None] * 3
    assert "copies from host memory" in reasons[3]
    assert "writes to host memory" in reasons[4]
    assert "kind of node" in reasons[5]


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v3", "densenet121", "small_bert"])
def test_half_precision_keeps_its_graph(host, name):
    apart = run(
        host,
        f"""
        import models
        model = models.in_half_precision(models.built(models.{name}, "."))
        def feed():
            if "bert" in {name!r}:
                return dict(input=random.integers(0, 1000, (1, 128)))
            return image(224)
        fast, other = ortboot.tune(model, feed(), max_graphs=1), feed()
        assert fast.tuning[0].graph, fast.tuning
        plain = no_plain(fast)
        answer(difference(fast.run(None, other), plain.run(None, other)))
    """,
    )
    print(f"{name} in half precision differs by {apart:.2g}")
    assert apart <= 0.02


def test_after_an_illegal_address_only_a_restart_helps(host):
    findings = run(
        host,
        f"""
        from ortboot._gpu import driver
        from ortboot._tune import checks
        kernel = b'''.version 7.0
            .target sm_50
            .address_size 64
            .entry fault() {{ .reg .u64 a; mov.u64 a, 8; st.global.u64 [a], a; ret; }}'''
        def fault(*_):
            module, function = ctypes.c_void_p(), ctypes.c_void_p()
            with driver.context_of(0):
                driver.call("cuModuleLoadData", ctypes.byref(module), kernel)
                driver.call("cuModuleGetFunction", ctypes.byref(function), module, b"fault")
                driver.call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, None, None, None)
                driver.call("cuCtxSynchronize")
        checks.Check._compare_with_plain = fault  # As if a replay had done it.
        with pytest.raises(ortboot.GpuUnavailableError) as caught:
            ortboot.tune({CONV!r}, image(32))
        answer([vars(caught.value.findings[0]), *refusal({CONV!r})])
        os._exit(0)  # onnxruntime may abort as it frees a session on a lost GPU.
    """,
    )
    assert codes(findings) == ["restart-needed"] * 2
    assert all("CUDA error 700" in finding["message"] for finding in findings)


def test_it_behaves_as_a_plain_session(host):
    run(
        host,
        f"""
        model = parse("g(float[n, 8] x) => (float[n, 8] z, float[n, 8] b) {{" + {CHAIN!r} + "}}")
        x = random.standard_normal((4, 8), "f")
        fast = ortboot.tune(model, dict(x=x))
        assert fast.tuning[0].graph and fast.get_inputs()[0].name == "x", fast.tuning
        for names, feed in [
            (["absent"], dict(x=x)), (None, dict(x=x.astype("d"))), (None, dict()),
            (None, dict(x=x, y=x)), (None, dict(x=x[0])), ("z", dict(x=x)),
        ]:
            with pytest.raises(Exception) as theirs:
                fast.session.run(names, feed)
            with pytest.raises(theirs.type):
                fast.run(names, feed)
        assert fast.run(None, dict(x=x[:2]))[0].shape == (2, 8)

        plain, kept = no_plain(fast), []
        wide = random.standard_normal((8, 16), "f")
        for names in (None, [], ["b"], ["b", "z"]):
            for array in (x, wide[::2, ::-2], numpy.asfortranarray(wide[:4, :8])):
                kept.append((fast.run(names, dict(x=array)), plain.run(names, dict(x=array))))
        for mapping in (collections.OrderedDict, collections.UserDict, types.MappingProxyType):
            kept.append((fast.run(None, mapping(dict(x=x))), plain.run(None, dict(x=x))))
        assert max(difference(*pair) for pair in kept) <= 0.001  # No later run has changed any.
        assert kept[0][0][0].flags.owndata and kept[0][0][0].flags.writeable
    """,
    )


def test_a_graph_that_allocates_serves_threads(host):
    """cuBLAS has a graph allocate its workspace, and two graphs must not share that."""
    worst = run(
        host,
        """
        import models
        from concurrent.futures import ThreadPoolExecutor
        def feed():
            return dict(input=random.integers(0, 1000, (1, 128)))
        fast = ortboot.tune(models.built(models.small_bert, "."), feed())
        assert fast.tuning[0].graph, fast.tuning
        feeds = [feed() for _ in range(200)]
        alone = [fast.run(None, one) for one in feeds]
        with ThreadPoolExecutor(4) as pool:
            outputs = list(pool.map(lambda one: fast.run(None, one), feeds))
        answer(difference(outputs, alone))
    """,
    )
    assert worst <= 0.001


def test_a_large_input_goes_in_pieces(host):
    assert (
        run(
            host,
            f"""
        fast, feed = ortboot.tune({CONV!r}, image(225, 15)), image(225, 15)
        plain = no_plain(fast)
        answer(difference(fast.run(None, feed), plain.run(None, feed)))
    """,
        )
        <= 0.001
    )


def test_no_capture_in_run_and_no_memory_after_a_drop(host):
    run(
        host,
        f"""
        import gc, weakref
        from ortboot._gpu import driver
        gc.disable()  # The memory must go with the last reference.
        fast = ortboot.tune({CONV!r}, image(32))
        (replays,) = (graphs.replays for graphs in fast._graphs.values())
        sessions = [weakref.ref(replay._owner._session) for replay in replays]
        addresses = [replay._inputs["input"].address for replay in replays]
        assert len(set(addresses)) == 4

        calls, real = [], ortboot.InferenceSession.run_with_iobinding
        ortboot.InferenceSession.run_with_iobinding = lambda *_: calls.append("a session ran")
        no_plain(fast)
        thread = threading.Thread(target=lambda: calls.append(len(fast.run(None, image(32)))))
        thread.start(), thread.join()
        assert calls == [1]
        ortboot.InferenceSession.run_with_iobinding = real

        def is_allocated(address):
            with driver.context_of(0):
                try:
                    return bool(driver.ask("cuPointerGetAttribute", 2, ctypes.c_void_p(address)))
                except driver.CudaError:
                    return False
        assert all(map(is_allocated, addresses))
        del fast, replays, thread
        assert not any(sess() for sess in sessions) and not any(map(is_allocated, addresses))
    """,
    )


def test_a_shape_for_which_memory_runs_out(host):
    reasons = run(
        host,
        f"""
        from ortboot._tune.stream import Stream
        on_gpu = Stream.on_gpu  # The larger shape asks the real driver for a petabyte.
        Stream.on_gpu = lambda self, size: on_gpu(self, 2**50 if size > 40000 else size)
        fast = ortboot.tune({CONV!r}, [image(64), image(32)], varying_shapes=False)
        feed = image(64)
        assert difference(fast.run(None, feed), fast.session.run(None, feed)) == 0
        answer([one.reason for one in fast.tuning])
    """,
    )
    assert reasons == ["the GPU is out of memory for one more graph", None]


def test_a_graph_that_is_no_faster_is_dropped(host):
    tuning = run(
        host,
        f"""
        ortboot._tune.tuner._WORTHWHILE = 1000
        fast = ortboot.tune({CONV!r}, image(32), varying_shapes=False)
        answer([vars(fast.tuning[0]), len(fast._graphs)])
    """,
    )
    assert tuning[0]["reason"] == "a graph is no faster" and tuning[0]["speedup"] and not tuning[1]
