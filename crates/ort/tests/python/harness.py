"""Sessions with and without the provider, on models in ONNX's text format.

VKILN_ORT_LIBRARY may name a build of the library to test, in place of the installed wheel's.
"""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import onnxruntime_ep_vkiln as vkiln

NAME = vkiln.get_ep_name()
LIBRARY = os.environ.get("VKILN_ORT_LIBRARY") or vkiln.get_library_path()
RELEASE = tuple(int(number) for number in ort.__version__.split(".")[:2])
ort.set_default_logger_severity(4)
ort.register_execution_provider_library("vkiln", LIBRARY)


def model(text, opset=21, **initializers):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": 3, "com.microsoft": 1]>'
    parsed = onnx.parser.parse_model(header + text)
    for name, array in initializers.items():
        parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return parsed


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, dtype=np.float32)


def devices():
    return [device for device in ort.get_ep_devices() if device.ep_name == NAME]


def source(proto):
    return proto.SerializeToString() if isinstance(proto, onnx.ModelProto) else str(proto)


def on_cpu(proto):
    return ort.InferenceSession(source(proto), providers=["CPUExecutionProvider"])


def session(proto, alone=False, settings=None, **options):
    """`alone` forbids the CPU provider any node."""
    settings = settings or ort.SessionOptions()
    settings.add_provider_for_devices(devices(), options)
    if alone:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    made = ort.InferenceSession(source(proto), settings, enable_fallback=0)
    assert made.get_providers()[0] == NAME
    return made


def on_device(array):
    return ort.OrtValue.ortvalue_from_numpy(array, "gpu", 0, vkiln.VENDOR_ID)


def in_process(code, **environment):
    """Runs `code` in a Python of its own, with this module's names."""
    return subprocess.run(
        [sys.executable, "-c", "from harness import *\n" + textwrap.dedent(code)],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def assert_close(self, found, expected, tolerance=1e-4):
        if isinstance(expected, list):
            self.assertEqual(len(found), len(expected))
            for pair in zip(found, expected, strict=True):
                self.assert_close(*pair, tolerance)
        elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_equal(found, expected)

    def compare(self, proto, *feeds, alone=False):
        """Checks three runs of each feed against the CPU's. Returns who ran what in the last."""
        settings = ort.SessionOptions()
        settings.enable_profiling = True
        settings.profile_file_prefix = str(self.folder / "profile")
        ours, cpu = session(proto, alone, settings), on_cpu(proto)
        for feed in feeds * 3:
            self.assert_close(ours.run(None, feed), cpu.run(None, feed))
        events = json.loads(Path(ours.end_profiling()).read_text())
        start = max(event["ts"] for event in events if event["name"] == "model_run")
        nodes = [e["args"] for e in events if e["cat"] == "Node" and e["ts"] >= start]
        names = [node["op_name"] for node in nodes if "provider" in node]
        return ["vkiln" if NAME in name else name for name in names if "Memcpy" not in name]

    def assert_exits_cleanly(self, done):
        self.assertEqual(done.returncode, 0, done.stderr)
