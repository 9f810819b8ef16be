"""Small models with subgraphs. Det and Celu have no CUDA kernel, and so are on the CPU."""

import numpy
import onnx

FEED = {"x": numpy.ones((2, 2), "float32"), "c": numpy.array(True), "n": numpy.array([2, 2])}


def either(body, result="y", inner="u"):
    """An If whose two branches are this, which gives `inner`."""
    branch = f"() => (float[] {inner}) {{ {body} }}"
    return f"{result} = If(c) <then_branch = yes {branch}, else_branch = no {branch}>"


def twice(body):
    """A Loop that starts from s, and in which this makes u of v."""
    head = "(int64 turn, bool going, float[] v) => (bool still, float[] u)"
    return f"y = Loop(two, c, s) <body = body {head} {{ still = Identity(going) {body} }}>"


FUNCTIONS = {
    "Determinant": "(matrix) => (result) { result = Det(matrix) }",
    "Branching": f"(w, c) => (y) {{ {either('u = Det(w)')} }}",
}
# In each, s is a value that the GPU computes.
RACY = {
    "a value from outside": either("u = Det(s)"),
    "one that the GPU reads too": either("d = Det(s) u = Add(d, s)"),
    "an input": either("u = Det(x)"),
    "behind an Identity": either("same = Identity(s) u = Det(same)"),
    "two deep": either(either("p = Det(s)", "u", "p")),
    "carried by a Loop": twice("d = Det(v) u = Add(v, d)"),
    "from outside a Loop": twice("d = Det(s) u = Add(v, d)"),
    "scanned": """r = Unsqueeze(s, first) y = Scan(r)
        <num_scan_inputs = 1, body = body (float[2, 2] v) => (float u) { u = Det(v) }>""",
    "float16": "half = Cast<to = 10>(s) " + either("d = Det(half) u = Cast<to = 1>(d)"),
    "in a function": either("u = local.Determinant(s)"),
    "a function's own, named as a constant is": "y = local.Branching(s, c)",
    "only handed on": """y = Loop(two, c, s) <body = body
        (int64 turn, bool going, float[] v) => (bool still, float[] v)
        { still = Identity(going) }>""",
    "behind one of two Identity nodes": twice("same = Identity(s) d = Det(same) u = Add(v, d)"),
    "cast inside": either("half = Cast<to = 10>(s) d = Det(half) u = Cast<to = 1>(d)"),
    "taken to the GPU on the way": "d = Celu(s) "
    + either("g = Abs(d) " + either("f = Celu(d) p = Add(f, g)", "u", "p")),
    "mapped": """q = SequenceConstruct(s, s)
        r = SequenceMap(q) <body = body (float[] e) => (float[] u) { d = Det(s) u = Add(e, d) }>
        y = SequenceAt(r, zero)""",
}
SOUND = {
    "no subgraph": "y = Det(s)",
    "all on the GPU": either("u = Abs(s)"),
    "the subgraph's own value": either("a = Abs(s) u = Det(a)"),
    "a value of the CPU's": "d = Det(s) " + either("u = Celu(d)"),
    "a constant": either("d = Det(w) u = Add(d, s)"),
    "a shape": "h = Shape(s) " + either("g = Gather(h, back) a = Reshape(s, g) u = Abs(a)"),
    "a shape from the GPU": "g = Abs(n) " + either("u = Reshape(s, g)"),
    "a Loop's turn": twice("g = Gather(s, turn) u = Add(v, g)"),
}


def model(nodes):
    text = f"""
        <ir_version: 8, opset_import: ["": 17, "local": 1]>
        main (float[a, b] x, bool c, int64[2] n) => (float[] y)
        <int64 zero = {{0}}, int64 two = {{2}}, int64[1] first = {{0}}, int64[2] back = {{1, 0}},
         float[2, 2] w = {{1, 2, 3, 4}}>
        {{ s = Neg(x) {nodes} }}
    """
    for name, function in FUNCTIONS.items():
        if name in nodes:
            text += f'<domain: "local", opset_import: ["": 17]> {name} {function}'
    return onnx.parser.parse_model(text).SerializeToString()
