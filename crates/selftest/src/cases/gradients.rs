//! The gradients of softmax and of the norms, and cross-entropy.

use vkiln::DType::{BF16, F16, F32, I32, I64};
use vkiln::{CrossEntropyOptions, NormOptions};

use crate::array::{Array, coordinates};
use crate::case::{Table, Tensors};
use crate::expected::Approx;
use crate::input::{Input, listed, random};
use crate::near::Near;

const EPSILON: f32 = 1e-5;
const IGNORED: f64 = -100.0;

pub fn cases(table: &mut Table) {
    for dtype in [F32, F16, BF16] {
        // Rows of one element's multiple, odd ones, many, and ones too long for a workgroup.
        let shapes: &[[usize; 2]] = if dtype == F32 {
            &[[3, 768], [5, 37], [2100, 12], [2, 70_001]]
        } else {
            &[[3, 768], [5, 37]]
        };
        for &shape in shapes {
            let detail = format!("{}x{}", shape[0], shape[1]);
            for norm in [Norm::Layer(1), Norm::Rms(1)] {
                add_norm(table, &detail, norm, random(dtype, shape));
            }
            add_softmax(table, &detail, random(dtype, shape), 1);
            add_cross_entropy(table, &detail, random(dtype, shape).between(-9.0, 9.0));
        }
        for norm in [Norm::Group(2), Norm::Batch] {
            add_norm(table, "planar", norm, random(dtype, [3, 6, 5, 7]));
            add_norm(
                table,
                "channels-last",
                norm,
                random(dtype, [3, 6, 5, 7]).stored_as(&[0, 2, 3, 1]),
            );
        }
    }
    add_norm(table, "two-axes", Norm::Layer(1), random(F32, [4, 3, 5]).transposed());
    add_norm(
        table,
        "large-squares",
        Norm::Layer(1),
        random(F16, [1, 4]).starting_with(&[400.0, 1.0, -2.0, 3.0]),
    );
    add_norm(table, "empty", Norm::Rms(1), random(F32, [0, 4]));
    add_norm(table, "many-rows", Norm::Batch, random(F32, [3000, 3]));
    add_softmax(table, "inner-axis", random(F32, [3, 9, 4]), 1);
    add_cross_entropy(table, "large-logits", random(F32, [4, 50]).between(9_990.0, 10_000.0));

    for (detail, target) in [("past-the-end", 3.0), ("negative", -1.0)] {
        let (inputs, options) =
            ([random(F32, [2, 3]), listed(I32, &[0.0, target])], CrossEntropyOptions::new());
        let unread = |x: &[Array]| x[0].map(F32, Approx::exact);
        table
            .computes(
                format!("bad-target/loss-{detail}"),
                inputs.clone(),
                move |x| x[0].cross_entropy(&x[1], options),
                unread,
            )
            .faults();
        let gradient =
            move |x: &Tensors| x[0].sum(1)?.cross_entropy_gradient(&x[0], &x[1], options);
        table.computes(format!("bad-target/gradient-{detail}"), inputs, gradient, unread).faults();
    }
    let unlike = [random(F32, [2, 3]), random(F32, [3, 2])];
    table.refuses(
        "softmax",
        unlike.clone(),
        |x| x[0].softmax_gradient(&x[1], 0),
        "the gradient is",
    );
    table.refuses(
        "norm",
        unlike.clone(),
        |x| x[0].layer_norm_gradients(&x[1], -1, NormOptions::new(EPSILON)),
        "the gradient is",
    );
    table.refuses(
        "targets",
        unlike,
        |x| x[0].cross_entropy(&x[1], CrossEntropyOptions::new()),
        "in i64, i32 or u32",
    );
}

/// With its first axis, or its groups.
#[derive(Clone, Copy)]
enum Norm {
    Layer(usize),
    Rms(usize),
    Group(usize),
    Batch,
}

impl Norm {
    /// For each element, the numbers of its statistics and of its weight.
    fn places(self, shape: &[usize]) -> Vec<[usize; 2]> {
        let place = |(index, at): (usize, Vec<usize>)| match self {
            Self::Layer(axis) | Self::Rms(axis) => {
                let len: usize = shape[axis..].iter().product();
                [index / len, index % len]
            }
            Self::Group(groups) => [at[0] * groups + at[1] / (shape[1] / groups), at[1]],
            Self::Batch => [at[1]; 2],
        };
        coordinates(shape).enumerate().map(place).collect()
    }

    fn reference(self, x: &[Array]) -> Vec<Near> {
        let ([input, gradient, weight], places) =
            ([0, 1, 2].map(|i| &x[i].items), self.places(&x[0].shape));
        // For each element, the mean of `term` over those with its statistics.
        let mean = |term: &dyn Fn(usize) -> f64| {
            let mut sums = vec![(0.0, 0.0); places.len()];
            places
                .iter()
                .enumerate()
                .for_each(|(i, &[at, _])| sums[at] = (sums[at].0 + term(i), sums[at].1 + 1.0));
            Vec::from_iter(places.iter().map(|&[at, _]| sums[at].0 / sums[at].1))
        };
        let centres = f64::from(!matches!(self, Self::Rms(_)));
        let centre = mean(&|i| input[i] * centres);
        let variance = mean(&|i| (input[i] - centre[i]).powi(2));
        let scale = |i: usize| (variance[i] + f64::from(EPSILON)).sqrt().recip();
        let normalized = |i: usize| (input[i] - centre[i]) * scale(i);
        let weighted = |i: usize| gradient[i] * weight[places[i][1]];
        let (shift, along) =
            (mean(&|i| weighted(i) * centres), mean(&|i| weighted(i) * normalized(i)));
        let by_input = (0..places.len())
            .map(|i| (weighted(i) - shift[i] - normalized(i) * along[i]) * scale(i));
        let [mut by_weight, mut by_bias] = [2, 3].map(|i| x[i].map(x[i].dtype, |_| 0.0));
        for (i, &[_, at]) in places.iter().enumerate() {
            by_weight.items[at] += gradient[i] * normalized(i);
            by_bias.items[at] += gradient[i];
        }
        let by_input = Array::new(x[0].dtype, &x[0].shape, by_input);
        [("input", by_input), ("weight", by_weight), ("bias", by_bias)]
            .map(|(name, values)| Near::rounded(&format!("the {name}'s gradient"), values, 1))
            .into()
    }
}

fn add_norm(table: &mut Table, detail: &str, norm: Norm, input: Input) {
    let (shape, dtype) = (input.shape(), input.dtype());
    let (name, affine) = match norm {
        Norm::Layer(axis) => ("layer", &shape[axis..]),
        Norm::Rms(axis) => ("rms", &shape[axis..]),
        Norm::Group(_) => ("group", &shape[1..2]),
        Norm::Batch => ("batch", &shape[1..2]),
    };
    // Master weights may stay in `f32`.
    let affine = random(if dtype == BF16 { F32 } else { dtype }, affine);
    let inputs = [input.clone(), random(dtype, &shape), affine.clone(), affine];
    let operator = move |x: &Tensors| {
        let options = NormOptions::new(EPSILON).weight(&x[2]).bias(&x[3]);
        let by = match norm {
            Norm::Layer(axis) => x[1].layer_norm_gradients(&x[0], axis as isize, options),
            Norm::Rms(axis) => x[1].rms_norm_gradients(&x[0], axis as isize, options),
            Norm::Group(groups) => x[1].group_norm_gradients(&x[0], groups, options),
            Norm::Batch => {
                let (mean, variance) = x[0].batch_statistics()?;
                x[1].batch_norm_gradients(&x[0], &mean, &variance, options)
            }
        }?;
        Ok([Some(by.input), by.weight, by.bias].into_iter().flatten().collect())
    };
    table
        .approximates(format!("{dtype}-{name}-norm/{detail}"), inputs, operator, move |x| {
            norm.reference(x)
        })
        .also_split(shape[0] > 2000);
}

/// The gradients are linear in what stands for the result, so any values serve.
fn add_softmax(table: &mut Table, detail: &str, gradient: Input, axis: usize) {
    let (shape, dtype) = (gradient.shape(), gradient.dtype());
    let share = (shape[axis] as f64).recip();
    let inputs = [
        gradient,
        random(dtype, &shape).between(0.0, 2.0 * share),
        random(dtype, &shape).between(share.ln() - 2.0, share.ln()),
    ];
    let operator = move |x: &Tensors| {
        Ok(vec![
            x[0].softmax_gradient(&x[1], axis as isize)?,
            x[0].log_softmax_gradient(&x[2], axis as isize)?,
        ])
    };
    let reference = move |x: &[Array]| {
        let last = shape.len() - 1;
        let [g, y, log] = [0, 1, 2].map(|i| x[i].transpose(axis, last));
        let plain = g.rows().zip(y.rows()).flat_map(|(g, y)| {
            let along: f64 = g.iter().zip(y).map(|(g, y)| g * y).sum();
            g.iter().zip(y).map(move |(g, y)| y * (g - along))
        });
        let of_log = g.rows().zip(log.rows()).flat_map(|(g, log)| {
            let total: f64 = g.iter().sum();
            g.iter().zip(log).map(move |(g, log)| g - log.exp() * total)
        });
        let all = [("softmax", Vec::from_iter(plain)), ("log_softmax", of_log.collect())];
        all.map(|(name, items)| {
            Near::rounded(name, Array::new(dtype, &g.shape, items).transpose(axis, last), 1)
        })
        .into()
    };
    table.approximates(format!("{dtype}-softmax/{detail}"), inputs, operator, reference);
}

fn add_cross_entropy(table: &mut Table, detail: &str, logits: Input) {
    let (shape, dtype) = (logits.shape(), logits.dtype());
    let (rows, classes) = (shape[0], shape[1]);
    let inputs = [
        logits,
        random(I64, [rows]).whole(0, classes as i32 - 1).with(1, IGNORED),
        random(F32, [rows]),
    ];
    for (name, smoothing) in [("sharp", 0.0), ("smoothed", 0.125)] {
        let options = CrossEntropyOptions::new()
            .ignore_index(IGNORED as i64)
            .label_smoothing(smoothing as f32);
        let operator = move |x: &Tensors| {
            Ok(vec![
                x[0].cross_entropy(&x[1], options)?,
                x[2].cross_entropy_gradient(&x[0], &x[1], options)?,
            ])
        };
        let reference = move |x: &[Array]| {
            let (mut losses, mut gradient) = (Vec::new(), Vec::new());
            for (row, logits) in x[0].rows().enumerate() {
                let (target, greatest) =
                    (x[1].items[row], logits.iter().copied().fold(f64::MIN, f64::max));
                let log_sum = logits.iter().map(|logit| (logit - greatest).exp()).sum::<f64>().ln();
                let (counts, log) = (f64::from(target != IGNORED), |class: usize| {
                    logits[class] - greatest - log_sum
                });
                let wanted = |class: usize| {
                    f64::from(class as f64 == target) * (1.0 - smoothing)
                        + smoothing / classes as f64
                };
                losses.push(
                    counts * (0..classes).map(|class| -wanted(class) * log(class)).sum::<f64>(),
                );
                gradient
                    .extend((0..classes).map(|class| {
                        counts * x[2].items[row] * (log(class).exp() - wanted(class))
                    }));
            }
            vec![
                Near::rounded("the losses", Array::new(F32, &[rows], losses), 1),
                Near::rounded("the gradient", Array::new(dtype, &x[0].shape, gradient), 1),
            ]
        };
        table.approximates(
            format!("{dtype}-cross-entropy/{name}-{detail}"),
            inputs.clone(),
            operator,
            reference,
        );
    }
}
