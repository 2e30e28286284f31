"""MiniLM, and ONNX's node cases.

ONNX_NODE_TESTS names the cases' folder, and ONNX_NODE_RESULTS what `vkiln check` printed for it.
"""

import ctypes
import os
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnxruntime as ort
from harness import Case, on_cpu, session

TOLERANCES = {"float16": 1e-2, "bfloat16": 2e-2}


def arrays(folder, word):
    paths = sorted(folder.glob(f"{word}_*.pb"), key=lambda path: int(path.stem.split("_")[1]))
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def run(made, inputs):
    """Through raw bytes, since ONNX Runtime knows no NumPy type for bfloat16."""

    def value(array):
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits(array), element)

    def bits(array):
        return array.view(f"u{array.itemsize}")

    def array(value):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
        size = value.tensor_size_in_bytes()
        data = ctypes.string_at(value.data_ptr(), size) if size else b""
        return np.frombuffer(data, dtype).reshape(value.shape())

    feed = {port.name: value(x) for port, x in zip(made.get_inputs(), inputs, strict=True)}
    return [array(value) for value in made.run_with_ort_values(None, feed)]


class Models(Case):
    def test_minilm_runs_without_the_cpu(self):
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        ours, cpu = session(path, alone=True), on_cpu(path)
        for shape in [(1, 9), (3, 20), (3, 20), (3, 20)]:
            ids = np.random.default_rng(0).integers(1000, 9000, shape)
            mask = np.int64(np.arange(shape[1]) < 9 + 5 * np.arange(shape[0])[:, None])
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            self.assert_close(ours.run(None, feed), cpu.run(None, feed))

    def test_node_cases_pass_on_vkiln_alone_or_give_the_cpus_results(self):
        if "ONNX_NODE_TESTS" not in os.environ:
            self.skipTest("ONNX_NODE_TESTS is not set")
        results = Path(os.environ["ONNX_NODE_RESULTS"]).read_text()
        skipped = set(re.findall(r"^skipped (\w+):", results, re.MULTILINE))
        cases = sorted(Path(os.environ["ONNX_NODE_TESTS"]).glob("*/test_data_set_0"))
        self.assertTrue(cases)
        for data in cases:
            with self.subTest(data.parent.name):
                self.check_case(data, alone=data.parent.name not in skipped)

    def check_case(self, data, alone):
        path, inputs, expected = (
            data.parent / "model.onnx",
            arrays(data, "input"),
            arrays(data, "output"),
        )
        if not alone:
            try:
                expected = run(on_cpu(path), inputs)
            except Exception as error:
                self.skipTest(f"neither the engine nor the CPU provider runs it: {error}")
        for found, wanted in zip(run(session(path, alone), inputs), expected, strict=True):
            self.assertEqual((found.dtype, found.shape), (wanted.dtype, wanted.shape))
            if wanted.dtype.kind in "biu":
                np.testing.assert_array_equal(found, wanted)
            else:
                tolerance = TOLERANCES.get(wanted.dtype.name, 1e-3)
                np.testing.assert_allclose(
                    found.astype(float), wanted.astype(float), tolerance, tolerance / 10
                )
