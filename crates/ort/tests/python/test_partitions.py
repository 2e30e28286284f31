"""Which nodes the provider takes, and that the rest still run."""

import contextlib

import numpy as np
import onnx
import onnxruntime as ort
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

    def test_external_data_is_found_behind_links_and_from_another_directory(self):
        net = model("g (float[] x) => (float[] y) { y = MatMul(x, w) }", w=W)
        many_axes = {"x": noise(*[1] * 8, 8)}
        expected = [on_cpu(net).run(None, feed) for feed in (X, many_axes)]
        onnx.save(
            net, self.folder / "m", save_as_external_data=True, size_threshold=0, location="w"
        )
        (self.folder / "snapshot").mkdir()
        for name in "mw":
            blob = (self.folder / name).rename(self.folder / f"blob-{name}")
            (self.folder / "snapshot" / name).symlink_to(blob)
        with contextlib.chdir(self.folder):
            alone, ours = session("snapshot/m", alone=True), session("snapshot/m")
        self.assert_close([alone.run(None, X), ours.run(None, many_axes)], expected)

    def test_stale_shapes_of_inner_values_fail_no_run(self):
        text = """g (float[n, 8] x) => (float[n, 8] y) <float[1, 8] b> {
            b = ai.onnx.ml.Binarizer(x)  y = MatMul(b, w) }"""
        self.compare(model(text, w=W), X)
        text = """g (float[1, 8] x, int64 count) => (float[n, 8] y) {
            y = Loop(count, , x) <body = b (int64 i, bool go, float[1, 8] v) => (bool on, float[k, 8] u) {
                on = Identity(go)  r = MatMul(v, w)  m = ai.onnx.ml.Binarizer(r)  u = Concat<axis = 0>(m, x) }> }"""
        self.compare(model(text, w=W), {"x": noise(1, 8), "count": np.array(3)})

    def test_the_subgraph_of_a_sequence_map_is_left(self):
        text = """g (float[n, 8] x) => (seq(float[1, 8]) y) {
            s = SplitToSequence(x)
            y = SequenceMap(s) <body = b (float[1, 8] v) => (float[1, 8] u) {
                r = MatMul(v, w)  u = ai.onnx.ml.Binarizer(r) }> }"""
        self.compare(model(text, w=W), X)

    def test_an_ort_file_is_taken_whole_or_left(self):
        for text, is_whole in (MIXED, False), (MIXED.replace("ai.onnx.ml.Binarizer", "Tanh"), True):
            settings = ort.SessionOptions()
            settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
            settings.optimized_model_filepath = str(self.folder / "m.ort")
            ort.InferenceSession(model(text, w=W).SerializeToString(), settings)
            self.assertEqual("vkiln" in self.compare(self.folder / "m.ort", X), is_whole)

    def test_a_request_for_a_context_model_fails_no_session(self):
        settings, net = ort.SessionOptions(), model(MIXED, w=W)
        settings.add_session_config_entry("ep.context_enable", "1")
        settings.add_session_config_entry("ep.context_file_path", str(self.folder / "context.onnx"))
        self.assert_close(session(net, settings=settings).run(None, X), on_cpu(net).run(None, X))

    def test_attributes_that_onnx_runtime_adds_are_accepted(self):
        text = """g (float[n, 32] x) => (float[n, 8] y) {
            y = com.microsoft.MatMulNBits<K = 32, N = 8, bits = 4, block_size = 32>(x, levels, scales) }"""
        levels = np.arange(128, dtype=np.uint8).reshape(8, 1, 16)
        net = model(text, levels=levels, scales=noise(8))
        self.assertEqual(self.compare(net, {"x": noise(3, 32)}, alone=True), ["vkiln"])
