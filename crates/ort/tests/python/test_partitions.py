"""Which nodes the provider takes, and that the rest still run."""

import numpy as np
import onnx
from harness import RELEASE, Case, in_process, model, noise, on_cpu, session

W = noise(8, 8)
X = {"x": noise(3, 8)}
# Binarizer is an operator that only the CPU provider has.
MIXED = """g (float[n, 8] x) => (float[n, 8] y) {
    a = MatMul(x, w)  b = ai.onnx.ml.Binarizer(a)  c = MatMul(b, w)  y = Add(c, a) }"""


class Partitions(Case):
    def test_a_supported_model_is_one_node_at_any_size(self):
        net = model("g (float[n, 8] x) => (float[n, 8] y) { a = MatMul(x, w)  y = Tanh(a) }", w=W)
        feeds = [{"x": noise(rows, 8)} for rows in (3, 0, 1, 700)]
        self.assertEqual(self.compare(net, *feeds, alone=True), ["vkiln"])

    def test_the_cpu_runs_what_lies_between_two_parts(self):
        for text in (MIXED, MIXED.replace("[n,", "[3,")):
            self.assertEqual(self.compare(model(text, w=W), X), ["vkiln", "Binarizer", "vkiln"])

    def test_scraps_are_left_and_the_log_says_why(self):
        text = """g (float[n, 8] x) => (float[n, 8] y) {
            a = MatMul(x, w)  b = ai.onnx.ml.Binarizer(a)  y = Tanh(b) }"""
        self.assertEqual(self.compare(model(text, w=W), X), ["vkiln", "Binarizer", "Tanh"])
        done = in_process(
            f"ort.set_default_logger_severity(2)\nsession(model({text!r}, w=noise(8, 8)))"
        )
        self.assertRegex(done.stderr, "Binarizer.*the operator is unknown")
        self.assertRegex(done.stderr, "Tanh.*copies")

    def test_types_that_vkiln_lacks_stay_on_the_cpu(self):
        text = """g (double[n, 8] x, string[2] s, int16[2] i) => (double[n, 8] y, string[4] t, int16[2] j, seq(float[]) q) {
            f = Cast<to = 1>(x)  a = MatMul(f, w)  y = Cast<to = 11>(a)
            t = Concat<axis = 0>(s, s)  j = Abs(i)  q = SplitToSequence(a) }"""
        feed = {
            "x": noise(3, 8).astype(float),
            "s": np.array(["a", "é"], object),
            "i": np.int16([-1, 2]),
        }
        self.assertEqual(self.compare(model(text, w=W), feed).count("vkiln"), 1)

    def test_control_flow_is_taken_whole_or_from_within(self):
        text = """g (float[n, 8] x, bool c, int64 count) => (float[n, 8] y) {
            h = If(c) <
                then_branch = t () => (float[n, 8] p) { p = MatMul(x, w) },
                else_branch = e () => (float[n, 8] q) { m = MatMul(x, w)  q = Neg(m) }>
            y = Loop(count, , h) <body = b (int64 i, bool go, float[n, 8] v) => (bool on, float[n, 8] u) {
                on = Identity(go)  r = MatMul(v, w)  u = Tanh(r) }> }"""
        feeds = [X | {"c": np.array(c), "count": np.array(n)} for c, n in [(True, 0), (False, 2)]]
        whole = self.compare(model(text, w=W), *feeds)
        ran = self.compare(model(text.replace("Tanh", "ai.onnx.ml.Binarizer"), w=W), *feeds)
        if RELEASE < (1, 27):
            self.skipTest("the results are right, but this ONNX Runtime keeps its control flow")
        self.assertEqual(whole, ["vkiln"])
        self.assertEqual([ran.count(name) for name in ("vkiln", "Binarizer", "Loop")], [3, 2, 1])

    def test_a_run_that_the_engine_refuses_goes_to_the_cpu(self):
        net = model("g (float[] x) => (float[] y) { a = Tanh(x)  y = Add(a, x) }")
        many_axes = {"x": noise(*[2] * 10)}
        self.assertEqual(self.compare(net, X, many_axes), ["vkiln"])
        with self.assertRaisesRegex(Exception, "vkiln: .*axes"):
            session(net, alone=True).run(None, many_axes)

    def test_an_initializer_may_be_fed(self):
        text = "g (float[n, 8] x, float[8, 8] w, int64[2] s) => (float[] y) { a = MatMul(x, w)  y = Reshape(a, s) }"
        feeds = [X, X | {"w": noise(8, 8, seed=1)}, X | {"s": np.int64([2, -1])}]
        self.assertEqual(
            self.compare(model(text, w=W, s=np.int64([-1, 4])), *feeds, alone=True), ["vkiln"]
        )

    def test_external_data_is_found_and_needed_only_at_first(self):
        path = self.folder / "a model é" / "m.onnx"
        path.parent.mkdir()
        onnx.save(
            model(MIXED, w=W), path, save_as_external_data=True, size_threshold=0, location="w.bin"
        )
        self.assertEqual(self.compare(path, X), ["vkiln", "Binarizer", "vkiln"])
        ours, expected = session(path), on_cpu(path).run(None, X)
        (path.parent / "w.bin").unlink()
        self.assert_close(ours.run(None, X), expected)

    def test_outputs_may_be_inputs_constants_or_each_other(self):
        text = """g (float[n, 8] x) => (float[n, 8] a, float[n, 8] b, float[n, 8] c, float[8, 8] w, int64[2] s) {
            a = MatMul(x, w)  b = Identity(a)  c = Identity(x)  s = Shape(x) }"""
        self.assertIn("vkiln", self.compare(model(text, w=W), X))
