"""Devices, options, threads, errors and I/O binding."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
from harness import Case, devices, in_process, model, noise, on_cpu, on_device, session, vkiln

LAYER = model(
    "g (float[n, 64] x) => (float[n, 64] y) { a = MatMul(x, w)  y = Relu(a) }", w=noise(64, 64)
)
LOOK_UP = model("g (int64[n] i) => (float[n, 8] y) { y = Gather(w, i) }", w=noise(10, 8))
CACHE = model(
    """g (float[1, n, 8] x, float[1, p, 8] past) => (float[1, 1, 8] y, float[1, t, 8] present) {
        k = MatMul(x, w)  present = Concat<axis = 1>(past, k)  y = ReduceSum(present, axes) }""",
    w=noise(8, 8),
    axes=np.int64([1]),
)
X = {"x": noise(32, 64)}


class Options(Case):
    def test_a_device_describes_its_adapter(self):
        metadata = devices()[0].ep_metadata
        self.assertLessEqual({"index", "name", "kind", "driver"}, set(metadata))
        for device in (metadata["index"], metadata["name"]):
            self.assert_close(
                session(LAYER, device=device).run(None, X), on_cpu(LAYER).run(None, X)
            )

    def test_without_a_driver_there_is_no_device_and_the_cpu_works(self):
        code = """
            assert not devices()
            print(on_cpu(model("g (float x) => (float y) { y = Neg(x) }")).run(None, {"x": noise()}))"""
        self.assert_exits_cleanly(in_process(code, VK_DRIVER_FILES="/none", VKILN_VALIDATION="off"))

    def test_the_default_keeps_the_models_types(self):
        [expected] = on_cpu(LAYER).run(None, X)
        for options, least, most in [
            ({}, 0, 1e-6),
            ({"precision": "f16"}, 1e-5, 2e-3),
            ({"precision": "bf16"}, 1e-3, 2e-2),
        ]:
            [found] = session(LAYER, **options).run(None, X)
            error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            self.assertTrue(least <= error < most, (options, error))

    def test_wrong_options_are_errors_that_name_them(self):
        for name, value in [
            ("fp16", "1"),
            ("precision", "f8"),
            ("memory_limit", "1GB"),
            ("device", "no such card"),
        ]:
            with self.assertRaisesRegex(Exception, value if name == "device" else name):
                session(LAYER, **{name: value})

    def test_pipelines_are_kept_in_the_cache_folder(self):
        code = f"""
            net = model("g (float[2] x) => (float[2] y) {{ y = Tanh(x) }}")
            session(net, cache_dir={str(self.folder / "cache")!r}).run(None, {{"x": noise(2)}})"""
        self.assert_exits_cleanly(in_process(code))
        self.assertTrue(any((self.folder / "cache").iterdir()))


class Errors(Case):
    def test_a_bad_index_fails_its_own_run_alone(self):
        ours, cpu = session(LOOK_UP), on_cpu(LOOK_UP)

        def run(index):
            feed = {"i": np.int64([1, index])}
            if index < 10:
                self.assert_close(ours.run(None, feed), cpu.run(None, feed))
                return
            with self.assertRaisesRegex(Exception, "vkiln: .*index"):
                ours.run(None, feed)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(run, list(range(13)) * 10))
        binding = ours.io_binding()
        binding.bind_cpu_input("i", np.int64([10]))
        vkiln.bind_output(binding, "y")
        with self.assertRaisesRegex(Exception, "index"):
            ours.run_with_iobinding(binding)

    def test_exhausted_memory_is_an_error_and_the_session_goes_on(self):
        with self.assertRaisesRegex(Exception, "vkiln: .*memory"):
            session(LAYER, memory_limit="4096")
        ours = session(LAYER, memory_limit=str(1 << 20))
        for rows in (3000, 30_000):
            with self.assertRaisesRegex(Exception, "vkiln: .*memory"):
                ours.run(None, {"x": noise(rows, 64)})
        self.assert_close(ours.run(None, X), on_cpu(LAYER).run(None, X))

    def test_a_lost_device_is_an_error_and_a_new_session_works(self):
        source = Path(__file__).with_name("losing_loader.c")
        subprocess.run(
            ["cc", "-shared", "-fPIC", source, "-o", self.folder / "libvulkan.so.1"], check=True
        )
        loader = re.search(r"/\S*/libvulkan\.so\S*", Path("/proc/self/maps").read_text())[0]
        code = """
            from test_sessions import LAYER, X
            case, old = Case(), session(LAYER)
            old.run(None, X)
            os.environ["LOSE_DEVICE"] = "1"
            for _ in range(2):
                with case.assertRaisesRegex(Exception, "vkiln: .*lost"):
                    old.run(None, X)
                os.environ.pop("LOSE_DEVICE", None)
            new = session(LAYER)
            del old
            case.assert_close(new.run(None, X), on_cpu(LAYER).run(None, X))"""
        folders = f"{self.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"
        self.assert_exits_cleanly(in_process(code, LD_LIBRARY_PATH=folders, REAL_LOADER=loader))


class Binding(Case):
    def test_threads_share_a_session(self):
        ours, cpu = session(LAYER, alone=True), on_cpu(LAYER)
        feeds = [{"x": noise(1 + seed % 3, 64, seed=seed)} for seed in range(200)]
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda feed: ours.run(None, feed), feeds))
        self.assert_close(found, [cpu.run(None, feed) for feed in feeds])

    def test_values_are_updated_in_place_and_pass_between_sessions(self):
        first, second, cpu = (
            session(LAYER),
            session(LAYER, memory_limit=str(1 << 30)),
            on_cpu(LAYER),
        )
        x, y, z = (on_device(np.zeros((32, 64), np.float32)) for _ in range(3))
        bindings = [first.io_binding(), second.io_binding()]
        for binding, source, target in zip(bindings, (x, y), (y, z), strict=True):
            binding.bind_ortvalue_input("x", source)
            binding.bind_ortvalue_output("y", target)
        for seed in range(4):
            x.update_inplace(noise(32, 64, seed=seed))
            first.run_with_iobinding(bindings[0])
            second.run_with_iobinding(bindings[1])
            [middle] = cpu.run(None, {"x": noise(32, 64, seed=seed)})
            self.assert_close([y.numpy(), z.numpy()], [middle, *cpu.run(None, {"x": middle})], 1e-3)

    def test_a_cache_stays_on_the_device_and_each_past_keeps_its_values(self):
        ours, cpu = session(CACHE, alone=True), on_cpu(CACHE)

        def step(past, expected, seed):
            binding, x = ours.io_binding(), noise(1, 1, 8, seed=seed)
            binding.bind_cpu_input("x", x)
            binding.bind_ortvalue_input("past", past)
            binding.bind_output("y")
            vkiln.bind_output(binding, "present")
            ours.run_with_iobinding(binding)
            (y, present), results = binding.get_outputs(), cpu.run(None, {"x": x, "past": expected})
            self.assertNotEqual(present.device_name(), "cpu")
            self.assert_close([y.numpy(), past.numpy()], [results[0], expected])
            return present, results[1]

        empty = np.zeros((1, 0, 8), np.float32)
        state, kept = (ort.OrtValue.ortvalue_from_numpy(empty), empty), []
        for seed in range(300):
            if seed % 50 == 7:
                kept.append(step(*state, seed + 1000))
            state = step(*state, seed)
        for value, expected in [*kept, state]:
            self.assert_close(value.numpy(), expected)
