"""Memory over many sessions and runs, and the ways in which a program ends."""

from harness import Case, in_process

PRELUDE = """
            import gc, threading, time
            net = model("g (float[n, 64] x) => (float[n, 64] y) { a = MatMul(x, w)  y = Tanh(a) }", w=noise(64, 64))
            feed = {"x": noise(8, 64)}
"""
# A leak of 100 bytes a run, or of one session's weights each time, is well above this.
MOST_GROWTH = 6 << 20
RESIDENT = """
            def resident():
                return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

            def growth(work, warm_up, count):
                any(work() is None for _ in range(warm_up))
                before = resident()
                any(work() is None for _ in range(count))
                return resident() - before
"""


class Lifetime(Case):
    def assert_level(self, code):
        done = in_process(PRELUDE + RESIDENT + code, VKILN_VALIDATION="off")
        self.assert_exits_cleanly(done)
        self.assertLess(int(done.stdout), MOST_GROWTH)

    def test_a_thousand_sessions_leave_memory_level(self):
        self.assert_level("""
            print(growth(lambda: [ours.run(None, feed) for ours in [session(net)] * 3], 100, 1000))""")

    def test_a_hundred_thousand_runs_leave_memory_level(self):
        self.assert_level("""
            ours = session(net)
            print(growth(lambda: ours.run(None, feed), 5000, 100_000))""")

    def test_the_library_may_be_unregistered_and_registered_again(self):
        code = """
            for _ in range(3):
                session(net).run(None, feed)
                gc.collect()
                ort.unregister_execution_provider_library("vkiln")
                assert not devices()
                # The pipeline cache is written by one of the library's threads about now.
                time.sleep(1.2)
                ort.register_execution_provider_library("vkiln", LIBRARY)
            ort.unregister_execution_provider_library("vkiln")"""
        self.assert_exits_cleanly(in_process(PRELUDE + code, VKILN_CACHE_DIR=str(self.folder)))

    def test_python_may_exit_with_sessions_values_and_compilations_alive(self):
        code = """
            ours, value = session(net, precision="f16"), on_device(noise(8, 64))
            if {runs}:
                binding = ours.io_binding()
                binding.bind_ortvalue_input("x", value)
                vkiln.bind_output(binding, "y")
                ours.run_with_iobinding(binding)"""
        for runs in (False, True):
            self.assert_exits_cleanly(
                in_process(PRELUDE + code.format(runs=runs), VKILN_CACHE_DIR="")
            )

    def test_python_may_exit_while_other_threads_run(self):
        # A run that ends just as Python does aborts it with any provider, so these are long.
        code = """
            ours = session(model('''g (float[128, 128] x, int64 n) => (float[128, 128] y) {{
                y = Loop(n, , x) <body = b (int64 i, bool go, float[128, 128] v) => (bool on, float[128, 128] u) {{
                    on = Identity(go)  r = MatMul(v, v)  u = Tanh(r) }}> }}'''), alone=True)
            feed = dict(x=noise(128, 128), n=np.array(100_000))
            for _ in range(2):
                threading.Thread(target=ours.run, args=(None, feed), daemon=True).start()
            time.sleep({delay})"""
        for delay in (0.05, 0.5):
            self.assert_exits_cleanly(
                in_process(PRELUDE + code.format(delay=delay), VKILN_CACHE_DIR="")
            )
