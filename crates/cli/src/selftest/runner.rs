//! Runs cases on several threads, since most of the time goes into compiling pipelines.
//!
//! Each thread has a Context of its own. Guards, kernel faults and profiles belong to a Context, so
//! in a shared one a case would be blamed for another's fault, or take it away.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use vkiln::{Adapter, AdapterKind, Context, ContextConfig, Profile};

use super::case::Case;
use super::variant::Variant;
use crate::failure::{Failure, Result};

/// Each thread's Context holds memory, so a very large host should not use all its cores.
const MAX_THREADS: usize = 16;
/// Room for every operation of a whole variant.
const PROFILE_CAPACITY: usize = 1 << 20;

/// A variant, and the cases that it is to run.
pub type Selection<'a> = (&'static Variant, Vec<&'a Case>);

#[derive(Default)]
pub struct Report<'a> {
    pub failures: Vec<(&'a Case, String)>,
    /// One for each thread, if they were asked for.
    pub profiles: Vec<Profile>,
    pub time: Duration,
}

pub struct Runner<'a> {
    adapter: &'a Adapter,
    profiled: bool,
    bar: &'a ProgressBar,
    variants_at_once: usize,
    threads_a_variant: usize,
}

impl<'a> Runner<'a> {
    pub fn new(adapter: &'a Adapter, profiled: bool, bar: &'a ProgressBar) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        // Threads that share the device would stretch each other's times in a profile.
        let threads = if profiled { 1 } else { cores.min(MAX_THREADS) };
        // lavapipe generates code on its one queue's thread, and only Contexts with different
        // features have different queues.
        let at_once = if adapter.kind() == AdapterKind::Software { threads.min(2) } else { 1 };
        Self {
            adapter,
            profiled,
            bar,
            variants_at_once: at_once,
            threads_a_variant: threads / at_once,
        }
    }

    /// Hands each selection's report to `finished`, in their order.
    pub fn run<'c>(
        &self,
        selections: &[Selection<'c>],
        mut finished: impl FnMut(&Selection<'c>, Report<'c>) -> Result<()>,
    ) -> Result<()> {
        for together in selections.chunks(self.variants_at_once) {
            let reports = on_threads(together.len(), |i| self.run_variant(&together[i]))?;
            together.iter().zip(reports).try_for_each(|(one, report)| finished(one, report))?;
        }
        Ok(())
    }

    fn run_variant<'c>(&self, (variant, cases): &Selection<'c>) -> Result<Report<'c>> {
        let groups: Vec<_> = cases.chunk_by(|a, b| a.group() == b.group()).collect();
        let (start, next) = (Instant::now(), AtomicUsize::new(0));
        // Without the disk cache: these pipelines would crowd out those of the user's own programs.
        let config = ContextConfig::default()
            .guard_allocations(true)
            .cache_dir(None)
            .profile_capacity(PROFILE_CAPACITY);
        let parts = on_threads(self.threads_a_variant.min(groups.len()), |_| {
            let context = Context::new(self.adapter, (variant.configure)(config.clone()))?;
            let taken = std::iter::from_fn(|| groups.get(next.fetch_add(1, Ordering::Relaxed)));
            let own = taken.flat_map(|group| group.iter().copied()).inspect(|_| self.bar.inc(1));
            run_on(&context, variant, own, self.profiled)
        })?;
        let mut report = Report { time: start.elapsed(), ..Report::default() };
        for part in parts {
            report.failures.extend(part.failures);
            report.profiles.extend(part.profiles);
        }
        report.failures.sort_by_key(|(case, _)| &case.name);
        Ok(report)
    }
}

/// The results of `work(0)` to `work(count - 1)`, each on a thread of its own.
fn on_threads<T: Send>(count: usize, work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let (work, stopped) = (&work, |why: &str| Failure::Failed(format!("a test thread {why}")));
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let spawn = |index| std::thread::Builder::new().spawn_scoped(scope, move || work(index));
        let threads: Vec<_> = (0..count).map(spawn).collect();
        threads.into_iter().map(|thread| thread.map(|thread| thread.join())).collect()
    });
    let result = |outcome: std::io::Result<std::thread::Result<_>>| {
        let started = outcome.map_err(|error| stopped(&format!("did not start: {error}")))?;
        started.map_err(|_| stopped("panicked"))?
    };
    outcomes.into_iter().map(result).collect()
}

fn run_on<'a>(
    context: &Context,
    variant: &Variant,
    cases: impl Iterator<Item = &'a Case>,
    profiled: bool,
) -> Result<Report<'a>> {
    let (mut report, mut watched) = (Report::default(), Vec::new());
    if profiled {
        context.start_profiling()?;
    }
    for case in cases {
        let (_label, start) = (vkiln::label(&case.name), Instant::now());
        let kernel = case.matrix_kernel.filter(|_| has_usable_matrices(context));
        // Timestamps could hide a missing barrier, so only the cases that need them have them.
        let outcome = if kernel.is_some() && !profiled {
            context.start_profiling().map_err(Failure::from).and_then(|()| {
                let outcome = case.run(context, variant.replays);
                let profile = context.stop_profiling().map(|profile| report.profiles.push(profile));
                outcome.and(profile.map_err(Failure::from))
            })
        } else {
            case.run(context, variant.replays)
        };
        log::info!("{} took {:.1?}", case.name, start.elapsed());
        match outcome {
            Ok(()) => watched.extend(kernel.map(|kernel| (case, kernel))),
            Err(failure) => report.failures.push((case, failure.into_message())),
        }
    }
    if profiled {
        report.profiles.push(context.stop_profiling()?);
    }

    for (case, kernel) in watched {
        let mut entries = report.profiles.iter().flat_map(Profile::entries);
        if !entries.any(|entry| entry.name() == kernel && entry.label() == Some(&case.name)) {
            let reason = format!("the Context has cooperative matrices, but {kernel} did not run");
            report.failures.push((case, reason));
        }
    }
    if !profiled {
        report.profiles.clear();
    }
    Ok(report)
}

/// The kernels load fragments in vectors of eight elements.
fn has_usable_matrices(context: &Context) -> bool {
    context.matrix_shapes().iter().any(|s| [s.m, s.n, s.k].iter().all(|side| side % 8 == 0))
}
