//! Non-maximum suppression.

use vkiln::DType::{F16, F32, I32};
use vkiln::NmsOptions;

use crate::array::Array;
use crate::case::{Case, Table, Tensors};
use crate::input::{Input, random};

#[derive(Clone, Copy)]
struct Rule {
    iou: f32,
    score: Option<f32>,
    most: usize,
    centered: bool,
}

const USUAL: Rule = Rule { iou: 0.5, score: None, most: usize::MAX, centered: false };

impl Rule {
    /// In `f32`, since boxes on a grid meet the threshold exactly.
    fn suppresses(self, a: &[f64], b: &[f64]) -> bool {
        let extent = |of: &[f64], axis: usize| match (of[axis] as f32, of[2 + axis] as f32) {
            (centre, side) if self.centered => (centre - side / 2.0, centre + side / 2.0),
            (one, other) => (one.min(other), one.max(other)),
        };
        let area =
            |of| [0, 1].map(|axis| extent(of, axis).1 - extent(of, axis).0).iter().product::<f32>();
        let shared = |axis| {
            let (a, b) = (extent(a, axis), extent(b, axis));
            (a.1.min(b.1) - a.0.max(b.0)).max(0.0)
        };
        let both = shared(0) * shared(1);
        both / (area(a) + area(b) - both) > self.iou
    }

    fn reference(self, boxes: &Array, scores: &Array) -> Array {
        let [images, classes, count] = [0, 1, 2].map(|axis| scores.shape[axis]);
        let (capacity, mut all) = (self.most.min(count), Vec::new());
        for (list, scores) in scores.rows().enumerate() {
            let own = |index: usize| &boxes.items[4 * (list / classes * count + index)..][..4];
            let passes =
                |score: f64| self.score.map_or(!score.is_nan(), |least| score > least.into());
            let mut order = Vec::from_iter((0..count).filter(|&index| passes(scores[index])));
            order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
            let mut kept = Vec::new();
            for index in order {
                if kept.len() < capacity
                    && !kept.iter().any(|&k| self.suppresses(own(k), own(index)))
                {
                    kept.push(index);
                }
            }
            all.extend((0..capacity).map(|place| kept.get(place).map_or(-1.0, |&k| k as f64)));
        }
        Array::new(I32, &[images, classes, capacity], all)
    }
}

fn add<'a>(table: &'a mut Table, name: &str, inputs: [Input; 2], rule: Rule) -> &'a mut Case {
    let options = NmsOptions::new(rule.iou).score_threshold(rule.score);
    let options = options.max_boxes(rule.most).centered(rule.centered);
    let operator = move |x: &Tensors| x[0].non_max_suppression(&x[1], options);
    table.computes(name, inputs, operator, move |x| rule.reference(&x[0], &x[1]).exactly())
}

/// Boxes on a grid, with their corners in any order, and scores of which many are equal.
fn scene([images, classes, count]: [usize; 3]) -> [Input; 2] {
    [
        random(F32, [images, count, 4]).whole(0, 40),
        random(F32, [images, classes, count]).whole(1, 999),
    ]
}

pub fn cases(table: &mut Table) {
    table.native_only(|table| {
        for (name, sizes, rule) in [
            ("one-box", [1, 1, 1], USUAL),
            ("no-boxes", [2, 3, 0], USUAL),
            ("no-classes", [2, 0, 5], USUAL),
            ("none-wanted", [1, 2, 5], Rule { most: 0, ..USUAL }),
            ("one-word", [2, 3, 32], USUAL),
            ("past-a-tile", [2, 3, 131], Rule { iou: 0.25, ..USUAL }),
            ("centered", [1, 2, 200], Rule { centered: true, ..USUAL }),
            ("any-overlap", [1, 2, 200], Rule { iou: 0.0, ..USUAL }),
            ("all-kept", [1, 1, 1100], Rule { iou: 1.0, ..USUAL }),
            ("chunks", [1, 2, 3000], Rule { iou: 0.7, ..USUAL }),
            ("full-in-a-later-chunk", [1, 1, 3000], Rule { iou: 0.7, most: 900, ..USUAL }),
            ("threshold-in-a-later-chunk", [1, 1, 3000], Rule { score: Some(500.0), ..USUAL }),
            ("short-chunks", [7, 90, 700], Rule { score: Some(950.0), most: 20, ..USUAL }),
        ] {
            add(table, &format!("sizes/{name}"), scene(sizes), rule).also_split(name == "chunks");
        }
        let [boxes, scores] = scene([1, 1, 6]);
        let scores = scores.starting_with(&[f64::NAN, f64::NEG_INFINITY, f64::INFINITY]);
        add(table, "sizes/special-scores", [boxes, scores], USUAL);

        // Each box suppresses only the next, so every decision rests on all before it.
        let chain = Vec::from_iter((0..1500).flat_map(|i| [0, i, 1, i + 4]).map(f64::from));
        let [boxes, scores] = scene([1, 1, 1500]);
        add(table, "sizes/chain", [boxes.starting_with(&chain), scores.whole(1, 1)], USUAL);

        let views = [random(F16, [2, 50, 4]).whole(0, 20), random(F16, [2, 3, 50])];
        add(table, "views/f16-transposed", views.map(Input::transposed), USUAL);
    });
    let usual = |x: &Tensors| x[0].non_max_suppression(&x[1], NmsOptions::new(0.5));
    let scores = || random(F32, [1, 1, 3]);
    table.refuses(
        "count",
        [random(F32, [1, 2, 4]), scores()],
        usual,
        "got [1, 2, 4] and [1, 1, 3]",
    );
    table.refuses("integers", [random(I32, [1, 3, 4]), scores()], usual, "it takes floats");
    for (name, options, message) in [
        ("iou", NmsOptions::new(1.5), "from 0 to 1"),
        ("nan-iou", NmsOptions::new(f32::NAN), "from 0 to 1"),
        ("nan-score", NmsOptions::new(0.5).score_threshold(f32::NAN), "is NaN"),
    ] {
        let operator = move |x: &Tensors| x[0].non_max_suppression(&x[1], options);
        table.refuses(name, scene([1, 1, 3]), operator, message);
    }
}
