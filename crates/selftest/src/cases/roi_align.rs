//! RoI align.

use vkiln::DType::{F16, F32, I32, I64};
use vkiln::RoiAlignOptions;

use crate::array::Array;
use crate::case::{Case, Table, Tensors};
use crate::expected::{Approx, Expected, ULP, sum_ulps};
use crate::input::{Input, listed, random};

#[derive(Clone, Copy)]
struct Pooling {
    bins: [usize; 2],
    scale: f32,
    samples: usize,
    aligned: bool,
    max: bool,
}

const USUAL: Pooling = Pooling { bins: [3, 4], scale: 0.5, samples: 0, aligned: true, max: false };

impl Pooling {
    /// For each sample of a bin along one axis, its two pixels and their weights, if it is inside.
    ///
    /// The places are `f32`, since they decide the number of samples and which are inside.
    fn taps(
        self,
        ends: [f64; 2],
        axis: usize,
        bin: usize,
        side: usize,
    ) -> Vec<Option<[(usize, f64); 2]>> {
        let [low, high] =
            ends.map(|end| end as f32 * self.scale - if self.aligned { 0.5 } else { 0.0 });
        let size =
            if self.aligned { high - low } else { (high - low).max(1.0) } / self.bins[axis] as f32;
        let count = if self.samples == 0 { size.ceil() as usize } else { self.samples };
        let sample = |index: usize| {
            let place = low + bin as f32 * size + (index as f32 + 0.5) * size / count as f32;
            let inner = f64::from(place).clamp(0.0, (side - 1) as f64);
            let pixels = [inner as usize, (inner as usize + 1).min(side - 1)];
            let taps = [(pixels[0], 1.0 - inner.fract()), (pixels[1], inner.fract())];
            (-1.0..=side as f32).contains(&place).then_some(taps)
        };
        (0..count).map(sample).collect()
    }

    fn reference(self, [images, regions, indices]: [&Array; 3]) -> Expected {
        let shape = [indices.items.len(), images.shape[1], self.bins[0], self.bins[1]];
        Array::from_fn(images.dtype, &shape, |at| {
            let (region, image) = (&regions.items[4 * at[0]..][..4], indices.items[at[0]] as usize);
            if !region.iter().all(|end| end.is_finite()) || image >= images.shape[0] {
                return Approx::exact(f64::NAN);
            }
            let [rows, columns] = [0, 1].map(|axis| {
                self.taps(
                    [region[1 - axis], region[3 - axis]],
                    axis,
                    at[2 + axis],
                    images.shape[2 + axis],
                )
            });
            let term = |(y, above): (usize, f64), (x, beside): (usize, f64)| {
                above * beside * images.items[images.position(&[image, at[1], y, x])]
            };
            let terms =
                rows.iter().flat_map(|y| columns.iter().map(move |x| y.zip(*x))).flat_map(|taps| {
                    [0, 1, 2, 3].map(|i| taps.map_or(0.0, |(y, x)| term(y[i / 2], x[i % 2])))
                });
            let count = rows.len() * columns.len();
            let value = match self.max {
                true => terms.reduce(f64::max).unwrap_or(0.0),
                false => terms.sum::<f64>() / count.max(1) as f64,
            };
            // The pixels are at most 2.
            Approx { value, slack: 2.0 * ULP * (8.0 + sum_ulps(4 * count)) }
        })
    }

    fn options(self) -> RoiAlignOptions {
        let options = RoiAlignOptions::new(self.bins).spatial_scale(self.scale);
        let options = options.sampling_ratio(self.samples).aligned(self.aligned);
        if self.max { options.max() } else { options }
    }
}

fn add<'a>(table: &'a mut Table, name: &str, inputs: [Input; 3], pooling: Pooling) -> &'a mut Case {
    let operator = move |x: &Tensors| x[0].roi_align(&x[1], &x[2], &pooling.options());
    table.computes(name, inputs, operator, move |x| pooling.reference([&x[0], &x[1], &x[2]]))
}

/// With regions that are reversed, or reach past the images.
fn scene(images: Input) -> [Input; 3] {
    [images, random(F32, [40, 4]).between(-8.0, 36.0), random(I64, [40]).whole(0, 1)]
}

fn one_region(images: Input, region: [f64; 4], index: f64) -> [Input; 3] {
    [images, random(F32, [1, 4]).starting_with(&region), listed(I64, &[index])]
}

pub fn cases(table: &mut Table) {
    let images = |channels: usize| random(F32, [2, channels, 11, 13]);
    let last = |images: Input| images.stored_as(&[0, 2, 3, 1]);
    add(table, "mean/adaptive", scene(images(5)), USUAL).also_split(true);
    add(table, "mean/fixed", scene(images(3).sliced(2)), Pooling { samples: 2, ..USUAL });
    add(table, "mean/not-aligned", scene(images(4)), Pooling { aligned: false, ..USUAL });
    let [source, regions, indices] = scene(images(1));
    add(table, "mean/whole-pixels", [source, regions.whole(-4, 30), indices], USUAL);
    add(table, "mean/no-regions", [images(2), random(F32, [0, 4]), random(I64, [0])], USUAL);
    for (name, end) in [("far-larger", 2000.0), ("infinite", f64::INFINITY), ("nan", f64::NAN)] {
        add(
            table,
            &format!("mean/{name}"),
            one_region(images(1), [-40.0, -9.0, end, 50.0], 1.0),
            USUAL,
        );
    }
    // Its samples in the image are one part in 10^36 of all.
    let operator = |x: &Tensors| x[0].roi_align(&x[1], &x[2], &RoiAlignOptions::new(1));
    let nothing = |_: &[Array]| Array::new(F32, &[1; 4], [Approx { value: 0.0, slack: 1e-30 }]);
    table.computes(
        "mean/absurd",
        one_region(images(1), [0.0, 0.0, 1e19, 1e19], 0.0),
        operator,
        nothing,
    );
    for (name, index) in [("past", 2.0), ("negative", -1.0), ("high-word", 2f64.powi(32))] {
        let inputs = one_region(images(1), [0.0, 0.0, 9.0, 9.0], index);
        add(table, &format!("mean/stray-{name}"), inputs, USUAL).faults();
    }
    let no_images = one_region(random(F32, [0, 1, 3, 3]), [0.0, 0.0, 2.0, 2.0], 0.0);
    add(table, "mean/stray-without-images", no_images, USUAL).faults();
    let large = || one_region(random(F32, [1, 1, 300, 310]), [0.0, 0.0, 620.0, 600.0], 0.0);
    add(table, "mean/long-sum", large(), Pooling { bins: [1, 1], ..USUAL });
    add(table, "mean/too-many-samples", large(), Pooling { scale: 9.0, ..USUAL }).faults();

    add(table, "max/adaptive", scene(images(5)), Pooling { max: true, ..USUAL });
    add(table, "max/long", large(), Pooling { bins: [1, 1], max: true, ..USUAL });
    add(table, "channels-last/odd", scene(last(images(7))), USUAL);
    add(table, "channels-last/vectors", scene(last(images(8))), USUAL).also_split(true);
    add(table, "f16/vectors", scene(last(random(F16, [2, 8, 11, 13]))), USUAL);
    let views = [
        random(F16, [2, 3, 11, 13]),
        random(F16, [9, 4]).between(0.0, 20.0),
        random(I32, [9]).whole(0, 1),
    ];
    add(table, "f16/strided", views.map(Input::strided), USUAL);

    let usual = |x: &Tensors| x[0].roi_align(&x[1], &x[2], &USUAL.options());
    table.refuses("rank", scene(random(F32, [2, 3, 4])), usual, "[batch, channels, height, width]");
    table.refuses("no-pixels", scene(random(F32, [2, 3, 0, 4])), usual, "with pixels");
    let with = |regions, indices| [images(1), random(F32, regions), indices];
    table.refuses("regions", with([1, 5], listed(I32, &[0.0])), usual, "regions [count, 4]");
    table.refuses("indices", with([1, 4], listed(F32, &[0.0])), usual, "i64, i32 or u32");
    for (name, pooling, message) in [
        ("no-bins", Pooling { bins: [0, 1], ..USUAL }, "must be from 1"),
        ("scale", Pooling { scale: f32::NAN, ..USUAL }, "scale is NaN"),
        ("samples", Pooling { samples: usize::MAX, ..USUAL }, "at most 128"),
    ] {
        let operator = move |x: &Tensors| x[0].roi_align(&x[1], &x[2], &pooling.options());
        table.refuses(name, scene(images(1)), operator, message);
    }
}
