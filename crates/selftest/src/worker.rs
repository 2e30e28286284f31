//! One thread's cases. Whatever a case does to its Context, the next one gets a sound one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use vkiln::{Adapter, Context, ContextConfig, Profile};

use crate::case::Case;
use crate::failure::{Failure, Result};
use crate::variant::Variant;

/// Room for every operation of a whole variant.
const PROFILE_CAPACITY: usize = 1 << 20;

/// A case that failed.
pub struct Failed<'a> {
    pub case: &'a Case,
    pub failure: Failure,
    /// Whether the device was lost by its end, through this case or another thread's.
    pub lost: bool,
}

pub struct Worker<'a> {
    adapter: &'a Adapter,
    variant: &'a Variant,
    profiled: bool,
    /// Made when a case needs it.
    context: Option<Context>,
    /// The cases that passed on this Context, each with a kernel that its profile has to show.
    watched: Vec<(&'a Case, &'static str)>,
    failed: Vec<Failed<'a>>,
    profiles: Vec<Profile>,
}

impl<'a> Worker<'a> {
    pub fn new(adapter: &'a Adapter, variant: &'a Variant, profiled: bool) -> Self {
        let (watched, failed, profiles) = Default::default();
        Self { adapter, variant, profiled, context: None, watched, failed, profiles }
    }

    /// Runs `case`, and says why it failed if it did.
    pub fn run(&mut self, case: &'a Case) -> Option<&Failure> {
        let start = Instant::now();
        // The Context that a panic may have left half-changed is not used again.
        let caught = catch_unwind(AssertUnwindSafe(|| self.check(case)));
        log::info!("{} took {:.1?}", case.name, start.elapsed());
        let lost = self.context.as_ref().is_some_and(Context::is_lost);
        if lost || caught.is_err() {
            self.retire_context();
        }
        let failure = caught.unwrap_or_else(|panic| Err(Failure::of_panic(&*panic))).err()?;
        self.failed.push(Failed { case, failure, lost });
        self.failed.last().map(|failed| &failed.failure)
    }

    /// The failures, and the profiles if they were asked for.
    pub fn finish(mut self) -> (Vec<Failed<'a>>, Vec<Profile>) {
        self.retire_context();
        (self.failed, self.profiles)
    }

    fn context(&mut self) -> Result<Context> {
        if self.context.as_ref().is_some_and(Context::is_lost) {
            self.retire_context();
        }
        if let Some(context) = &self.context {
            return Ok(context.clone());
        }
        // Without the disk cache: these pipelines would crowd out those of the user's own programs.
        let config = ContextConfig::default()
            .guard_allocations(true)
            .cache_dir(None)
            .profile_capacity(PROFILE_CAPACITY);
        let context = Context::new(self.adapter, (self.variant.configure)(config))
            .map_err(|error| Failure(format!("no Context could be made: {error}")))?;
        if self.profiled {
            context.start_profiling()?;
        }
        Ok(self.context.insert(context).clone())
    }

    fn check(&mut self, case: &'a Case) -> Result<()> {
        let (context, replays) = (self.context()?, self.variant.replays);
        let _label = vkiln::label(&case.name);
        let can_run = context.used_matrix_shape().is_some()
            && context.description().registers >= case.matrix_registers;
        match case.matrix_kernel.filter(|_| can_run) {
            None => case.run(&context, replays),
            Some(kernel) if self.profiled => {
                case.run(&context, replays).map(|()| self.watched.push((case, kernel)))
            }
            // Timestamps could hide a missing barrier, so only the cases that need them have them.
            Some(kernel) => {
                context.start_profiling()?;
                let (outcome, profile) = (case.run(&context, replays), context.stop_profiling());
                outcome.and_then(|()| check_ran(&profile?, case, kernel))
            }
        }
    }

    fn retire_context(&mut self) {
        let Some(context) = self.context.take().filter(|_| self.profiled) else { return };
        let profile = context.stop_profiling();
        for (case, kernel) in self.watched.drain(..) {
            let outcome = match &profile {
                Ok(profile) => check_ran(profile, case, kernel),
                Err(error) => Err(Failure(format!("no profile shows that {kernel} ran: {error}"))),
            };
            self.failed.extend(outcome.err().map(|failure| Failed { case, failure, lost: false }));
        }
        match profile {
            Ok(profile) => self.profiles.push(profile),
            Err(error) => log::warn!("part of {}'s profile is lost: {error}", self.variant.name),
        }
    }
}

fn check_ran(profile: &Profile, case: &Case, kernel: &str) -> Result<()> {
    let mut entries = profile.entries().iter();
    if entries.any(|entry| {
        kernel.split(" or ").any(|name| entry.name() == name) && entry.label() == Some(&case.name)
    }) {
        return Ok(());
    }
    Err(Failure(format!("the Context uses matrix units, but {kernel} did not run")))
}
