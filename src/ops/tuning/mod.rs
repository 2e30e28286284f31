//! Kernel choice: an operator's default, unless tuning has found a faster one.

mod name;
#[cfg(feature = "engine")]
pub(super) mod session;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use name::{Candidate, Name};
use rustc_hash::FxHashMap;

use crate::runtime::{Context, Graph, compiling_inline};
use crate::tensor::{DType, Tensor};
use crate::{Error, Result};

/// Each sample lasts at least this long, so that the wait at its end hardly counts.
const SAMPLE_TIME: Duration = Duration::from_millis(3);
const MAX_WARM_UP: Duration = Duration::from_millis(700);
const SAMPLES: usize = 3;
const SHORT: Duration = Duration::from_micros(30);
const RUNS_A_GRAPH: u32 = 32;
/// Another kernel replaces the default only if it wins by more than the noise.
const MARGIN: f64 = 1.02;
/// The problems whose text a thread remembers.
const MAX_REMEMBERED: usize = 4096;

/// What the calling thread does where an operator has a choice.
#[derive(Clone, Copy)]
enum Mode {
    Usual,
    Tuning,
    /// Takes each default.
    #[cfg_attr(not(feature = "engine"), expect(dead_code))]
    Untuned,
    /// Takes kernel `round` of each operator, and notes the most that any of them has.
    Round {
        round: usize,
        most: usize,
    },
}

/// The name and the time of the fastest kernel, and of the default. One that failed has no time.
type Timings = [(String, Option<Duration>); 2];
/// A problem that tuning met, with its timings unless it had been tuned before.
type Finding = (Arc<str>, Option<Timings>);

thread_local! {
    /// What tuning has met, while a session listens.
    static FOUND: RefCell<Option<Vec<Finding>>> = const { RefCell::new(None) };
    static MODE: Cell<Mode> = const { Cell::new(Mode::Usual) };
    /// Each problem's text, since writing it takes longer than a dispatch.
    static TEXTS: RefCell<FxHashMap<Name, Arc<str>>> = RefCell::default();
}

/// Runs `body` in `mode`, and returns its result and the mode that it ended in.
fn in_mode<T>(mode: Mode, body: impl FnOnce() -> T) -> (T, Mode) {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            MODE.set(self.0);
        }
    }
    let _restore = Restore(MODE.replace(mode));
    (body(), MODE.get())
}

/// Whether this thread is inside [`Context::tune`].
pub(super) fn is_tuning() -> bool {
    matches!(MODE.get(), Mode::Tuning)
}

/// Kernel choice.
impl Context {
    /// Runs `body`, and tunes each operator that it calls on this thread for those very shapes.
    ///
    /// Every kernel that fits is compiled, checked against the portable one and timed, which takes
    /// seconds for each new shape. The fastest is used from then on, and is kept in the
    /// [cache folder](crate::ContextConfig::cache_dir) for this device and driver. Give `body`
    /// typical inputs and an idle device. Nothing is tuned inside a graph's capture.
    ///
    /// ```
    /// # let context = vkiln::Context::new(
    /// #     &vkiln::Adapter::preferred()?, vkiln::ContextConfig::default().cache_dir(None))?;
    /// let x = vkiln::Tensor::full(&context, [32, 32], 0.5f32)?;
    /// let square = context.tune(|| x.matmul(&x))?;
    /// assert_eq!(square.to_vec::<f32>()?, [8.0; 32 * 32]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn tune<T>(&self, body: impl FnOnce() -> T) -> T {
        in_mode(Mode::Tuning, body).0
    }

    /// Calls `body` with 0, 1, 2 and so on, until its operators have run on every kernel that
    /// [`tune`](Self::tune) could choose for them. It serves the selftest, which is a crate of its
    /// own, and is no part of the API.
    #[doc(hidden)]
    pub fn for_each_kernel<E>(
        &self,
        mut body: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut round = 0;
        loop {
            let (outcome, end) = in_mode(Mode::Round { round, most: 0 }, || body(round));
            round += 1;
            if outcome.is_err() || !matches!(end, Mode::Round { most, .. } if round < most) {
                return outcome;
            }
        }
    }
}

/// Runs an operator on the best kernel known for `problem`.
///
/// `problem` names the operator and all that its speed depends on. `kernels` lists those that fit,
/// the most portable first. Both are called only if there is a choice to make. `run` has to leave
/// its inputs alone, and to return none of them.
pub(super) fn run_best<K: Candidate>(
    context: &Context,
    problem: impl FnOnce() -> Name,
    default: K,
    kernels: impl Fn() -> Vec<K>,
    run: impl Fn(K) -> Result<Tensor>,
) -> Result<Tensor> {
    let (mode, tuned) = (MODE.get(), context.tuned_choices());
    if matches!(mode, Mode::Untuned) || (matches!(mode, Mode::Usual) && tuned.is_empty()) {
        return run(default);
    }
    let with_default = || {
        let mut kernels = kernels();
        kernels.extend((!kernels.contains(&default)).then_some(default));
        kernels
    };
    if let Mode::Round { round, most } = mode {
        let kernels = with_default();
        // The selftest comes here with every tuned operator, and so checks all their names.
        let named_alike = |a: &K| kernels.iter().any(|b| a != b && a.name() == b.name());
        assert!(!kernels.iter().any(named_alike), "two kernels of {} have one name", problem());
        MODE.set(Mode::Round { round, most: most.max(kernels.len()) });
        // The kernel's own helpers keep their defaults.
        return in_mode(Mode::Usual, || run(*kernels.get(round).unwrap_or(&default))).0;
    }
    let problem = text_of(&problem());
    // A stored name that no kernel has any more counts for nothing.
    let named =
        |name: Arc<str>| with_default().into_iter().find(|kernel| kernel.name().matches(&name));
    match tuned.get(&problem).and_then(named) {
        Some(kernel) => {
            if matches!(mode, Mode::Tuning) {
                tell_session(&problem, None);
            }
            run(kernel)
        }
        None if matches!(mode, Mode::Tuning) && !context.is_capturing() => {
            let search = || time_each(&problem, default, &with_default(), &run);
            let times = in_mode(Mode::Usual, search).0?;
            let Some(best) = fastest(&times, default) else { return run(default) };
            tuned.set(problem.to_string(), &best.name().to_string());
            let timing = |kernel: K| {
                let time = times.iter().find(|timed| timed.0 == kernel);
                (kernel.name().to_string(), time.map(|timed| Duration::from_secs_f64(timed.1)))
            };
            tell_session(&problem, Some([best, default].map(timing)));
            run(best)
        }
        None => run(default),
    }
}

fn tell_session(problem: &Arc<str>, timings: Option<Timings>) {
    let add = |found: &mut Vec<Finding>| found.push((problem.clone(), timings));
    let _ = FOUND.try_with(|found| found.borrow_mut().as_mut().map(add));
}

fn text_of(problem: &Name) -> Arc<str> {
    let write = || Arc::<str>::from(problem.to_string());
    let remembered = TEXTS.try_with(|texts| {
        let mut texts = texts.borrow_mut();
        if let Some(text) = texts.get(problem) {
            return text.clone();
        }
        if texts.len() >= MAX_REMEMBERED {
            texts.clear();
        }
        texts.entry(problem.clone()).or_insert_with(write).clone()
    });
    remembered.unwrap_or_else(|_| write())
}

/// The seconds of each kernel that agrees with the first; none if the inputs allow no comparison.
fn time_each<K: Candidate>(
    problem: &str,
    default: K,
    kernels: &[K],
    run: &dyn Fn(K) -> Result<Tensor>,
) -> Result<Vec<(K, f64)>> {
    // A copy, because an operator that writes into a given tensor returns that one each time.
    let reference = run(kernels[0])?.duplicate()?;
    if reference.is_empty() || !agree(&reference, &reference)? {
        log::warn!("{problem} is not tuned, because its result is empty or not finite");
        return Ok(Vec::new());
    }
    let (mut right, start) = (Vec::new(), Instant::now());
    for &kernel in kernels {
        let found = match compiling_inline(|| run(kernel)) {
            Err(
                error @ (Error::OutOfMemory { .. }
                | Error::Unsupported { .. }
                | Error::Shader { .. }),
            ) => {
                log::warn!("{problem}: {} is left out: {error}", kernel.name());
                continue;
            }
            found => found?,
        };
        match agree(&found, &reference) {
            Ok(true) => right.push((kernel, f64::INFINITY)),
            // The portable kernel met no fault, so this one, such as an overflow, is a wrong result.
            Ok(false) | Err(Error::Kernel { .. }) => {
                log::warn!("{problem}: {} disagrees with the portable kernel", kernel.name());
            }
            Err(error) => return Err(error),
        }
        // The next kernel is likely to get this memory, and must not pass by leaving it as it is.
        match found.dtype().is_float() {
            true => found.fill(f32::NAN)?,
            false => reference.expr().not().eval_into(&found)?,
        }
    }
    // The card has lowered its clocks while it waited for the compiler.
    let warm = Instant::now() + start.elapsed().min(MAX_WARM_UP);
    while Instant::now() < warm {
        seconds(reference.context(), &|| run(default))?;
    }
    // In turns, so that all meet the same clocks.
    for _ in 0..SAMPLES {
        for (kernel, best) in &mut right {
            *best = best.min(seconds(reference.context(), &|| run(*kernel))?);
        }
    }
    for (kernel, seconds) in &right {
        let remark = if *kernel == default { ", the default" } else { "" };
        log::info!("{problem}: {} takes {:.2} µs{remark}", kernel.name(), seconds * 1e6);
    }
    Ok(right)
}

fn fastest<K: Candidate>(times: &[(K, f64)], default: K) -> Option<K> {
    let cost = |&(kernel, time): &(K, f64)| if kernel == default { time } else { time * MARGIN };
    times.iter().min_by(|a, b| cost(a).total_cmp(&cost(b))).map(|best| best.0)
}

/// Whether the results differ by no more than another order of summing explains.
fn agree(found: &Tensor, reference: &Tensor) -> Result<bool> {
    // Below the least normal number, rounding errors no longer shrink with the results.
    let (tolerance, least_normal) = match reference.dtype() {
        DType::F32 => (1e-4, f32::MIN_POSITIVE),
        DType::F16 => (4.0 * f32::from(half::f16::EPSILON), half::f16::MIN_POSITIVE.into()),
        DType::BF16 => (4.0 * f32::from(half::bf16::EPSILON), f32::MIN_POSITIVE),
        _ => return Ok(found.ne(reference)?.cast(DType::U8)?.max(..)?.item::<u8>()? == 0),
    };
    let largest = |x: &Tensor| x.abs()?.max(..)?.cast(DType::F32)?.item::<f32>();
    Ok(largest(&found.sub(reference)?)? <= tolerance * largest(reference)?.max(least_normal))
}

/// The time of one run. A short one is timed from a graph, or the host's time would hide it.
fn seconds(context: &Context, run: &dyn Fn() -> Result<Tensor>) -> Result<f64> {
    let direct = seconds_of_many(context, || run().map(drop))?;
    let runs = || (0..RUNS_A_GRAPH).try_for_each(|_| run().map(drop));
    match (direct < SHORT.as_secs_f64()).then(|| Graph::capture(context, runs)) {
        Some(Ok((graph, ()))) => {
            Ok(seconds_of_many(context, || graph.replay())? / f64::from(RUNS_A_GRAPH))
        }
        _ => Ok(direct),
    }
}

fn seconds_of_many(context: &Context, run: impl Fn() -> Result<()>) -> Result<f64> {
    let (stream, mut launches) = (context.current_stream(), 1);
    loop {
        let start = Instant::now();
        (0..launches).try_for_each(|_| run())?;
        stream.record_event()?.synchronize()?;
        if start.elapsed() >= SAMPLE_TIME {
            return Ok(start.elapsed().as_secs_f64() / f64::from(launches));
        }
        launches *= 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Adapter, ContextConfig};

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Fake {
        Slow,
        Idle,
        Wrong,
        Faulty,
        TooLarge,
    }

    impl Candidate for Fake {
        fn name(self) -> Name {
            Name::new("fake").with("number", self as u32)
        }
    }

    #[test]
    fn subnormal_results_may_differ_in_their_last_bit() -> Result<()> {
        let context = crate::context()?;
        let of = |bits| Tensor::full(&context, [4], half::f16::from_bits(bits));
        assert!(agree(&of(21)?, &of(20)?)? && !agree(&of(40)?, &of(20)?)?);
        Ok(())
    }

    #[test]
    fn a_fast_kernel_that_is_wrong_or_cannot_run_is_passed_over() -> Result<()> {
        let config = ContextConfig::default().cache_dir(None);
        let context = Context::new(&Adapter::preferred()?, config)?;
        for dtype in [DType::F32, DType::I32] {
            let target = Tensor::zeros(&context, [4], dtype)?;
            let run = |kernel| {
                match kernel {
                    Fake::Slow => target.fill(1).map(|()| std::thread::sleep(SAMPLE_TIME))?,
                    Fake::Idle => {}
                    Fake::Wrong => target.fill(2)?,
                    Fake::Faulty => {
                        return target.gather(0, &Tensor::full(&context, [4], 9i32)?);
                    }
                    Fake::TooLarge => return Err(Error::unsupported("fake", "too large")),
                }
                Ok(target.clone())
            };
            let kernels = [Fake::Slow, Fake::Idle, Fake::Wrong, Fake::Faulty, Fake::TooLarge];
            let times = time_each("fake", Fake::Slow, &kernels, &run)?;
            assert_eq!(fastest(&times, Fake::Slow), Some(Fake::Slow));
            context.synchronize()?;
        }
        Ok(())
    }
}
