"""From programs' output to ratios, verdicts and text."""

import json
import math
import sys
import unittest
from xml.etree import ElementTree

from chart import draw
from programs import execute
from report import Report, Result, parse
from rows import RAW, ROWS, TORCH, VKILN, WGPU
from table import cells, render
from verdict import Ratio, best_vulkan, ratio, verdict

ROW = {row.name: row for row in ROWS}
ADD = ROW["add-f32"]
CARD = "NVIDIA H200"


def adding(rate: float, error: float = 0, *, shrunk: bool = False, device: str = CARD) -> Report:
    """A report of add-f32 at `rate` GB/s."""
    return Report(device, {ADD.name: Result(ADD.unit.seconds(rate), error, shrunk)})


class Chart(unittest.TestCase):
    def test_it_has_the_rows_with_a_ratio_and_keeps_a_name_as_text(self) -> None:
        card = "<b> & co"
        svg = draw({VKILN: adding(2000, device=card), TORCH: adding(4000, device=card)})
        texts = [node.text or "" for node in ElementTree.fromstring(svg).iter() if node.text]
        self.assertEqual([text for text in texts if text in ROW], ["add-f32"])
        self.assertIn("0.50×, missed", texts)
        self.assertTrue(any(card in text for text in texts))


class OwnReference(unittest.TestCase):
    def test_changing_lengths_are_judged_by_the_fixed_one(self) -> None:
        times = {"minilm-1": 2e-4, "minilm-lengths": 2.5e-4}
        reports = {VKILN: Report(CARD, {name: Result(s, 0, False) for name, s in times.items()})}
        self.assertEqual(
            cells(ROW["minilm-lengths"], reports)[7:11], ("minilm-1", "0.80×", "0.75×", "met")
        )


class Units(unittest.TestCase):
    def test_one_millisecond(self) -> None:
        expected = {"round-trip": 1000, "upload": 536.9, "add-f32": 1610.6, "matmul-f16": 137.4}
        for name, figure in expected.items():
            self.assertAlmostEqual(ROW[name].unit.figure(1e-3), figure, places=1)

    def test_seconds_undoes_figure(self) -> None:
        for row in ROWS:
            self.assertAlmostEqual(row.unit.seconds(row.unit.figure(0.25)), 0.25)


class Verdicts(unittest.TestCase):
    def test_table_of_verdicts(self) -> None:
        for expected, ours, theirs in [
            ("met", adding(3900), adding(4000)),
            ("missed", adding(3700), adding(4000)),
            ("WRONG", adding(9000, 0.1), adding(4000)),
            ("WRONG", adding(9000, math.inf, shrunk=True), Report()),
            ("wrong reference", adding(9000), adding(4000, 0.1)),
            ("shrunk", adding(9000, shrunk=True), adding(4000)),
            ("shrunk", adding(9000), adding(4000, shrunk=True)),
            ("other device", adding(9000), adding(4000, device=f"{CARD} NVL")),
            ("no reference", adding(9000), Report()),
            ("not run", Report(), adding(4000)),
        ]:
            with self.subTest(expected):
                reports = {VKILN: ours, TORCH: theirs}
                self.assertEqual(verdict(ADD, reports), expected)
                if expected not in ("met", "missed", "WRONG"):
                    self.assertNotIsInstance(ratio(ADD, reports, TORCH), Ratio)

    def test_best_vulkan_peer_is_the_faster_of_measured_and_stated(self) -> None:
        for rate, expected in [(4000, ("wgpu", "1.31×")), (1000, ("ggml 2,620*", "2.00×*"))]:
            reports = {VKILN: adding(5240), WGPU: adding(rate), RAW: adding(9000)}
            self.assertEqual(cells(ADD, reports)[-2:], expected)

    def test_stated_figures_do_not_apply_to_other_cards(self) -> None:
        self.assertIsNone(best_vulkan(ADD, {VKILN: adding(500, device="Radeon 780M")}))


class Parsing(unittest.TestCase):
    def test_bad_output_is_a_problem(self) -> None:
        for text in ["", "[]", '{"device": "x"}', '{"device": "x", "cases": {"a": 1}}']:
            report = parse(text)
            self.assertTrue(report.problems and not report.cases, text)

    def test_a_bad_time_spares_the_other_cases(self) -> None:
        cases = {"a": {"seconds": 0}, "b": {"seconds": math.nan}, "c": {"seconds": 1, "error": 0}}
        report = parse(json.dumps({"device": CARD, "cases": cases}))
        self.assertEqual((list(report.cases), len(report.problems)), (["c"], 2))

    def test_an_unknown_error_is_too_large(self) -> None:
        for error in [None, math.nan, -1, "0"]:
            cases = {ADD.name: {"seconds": 1, "error": error}}
            report = parse(json.dumps({"device": CARD, "cases": cases}))
            self.assertEqual(verdict(ADD, {VKILN: report}), "WRONG")

    def test_a_missing_program_gives_its_reason(self) -> None:
        self.assertIn("cannot run", execute([f"{sys.executable}-absent"]).problems[0])


class Text(unittest.TestCase):
    def test_a_near_miss_does_not_read_as_the_target(self) -> None:
        self.assertIn("0.94×", cells(ADD, {VKILN: adding(949), TORCH: adding(1000)}))

    def test_a_shrunk_case_shows_no_rate(self) -> None:
        self.assertEqual(cells(ADD, {VKILN: adding(1610.6, shrunk=True)})[2], "1.00 ms~")

    def test_problems_and_unlisted_cases_appear(self) -> None:
        ours = Report(CARD, {"new-case": Result(0.5, 0)})
        text = render({VKILN: ours, TORCH: Report(problems=("no CUDA",))})
        self.assertIn("pytorch: no CUDA", text)
        self.assertRegex(text, r"new-case +ms +500")
