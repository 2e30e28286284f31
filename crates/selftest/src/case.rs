//! One case: its inputs, what it does with them, and what has to come of it.

use std::fmt::Display;
use std::ops::Index;

use vkiln::{Context, Error, Graph, Tensor};

use super::array::Array;
use super::element::download;
use super::expected::Expected;
use super::input::{Input, Placed};
use super::near::{self, Near};
use crate::failure::{Failure, Result};

/// A case's inputs on the device, by position.
pub struct Tensors<'a> {
    pub context: &'a Context,
    placed: &'a [Placed],
}

impl Tensors<'_> {
    pub fn get(&self, index: usize) -> Option<&Tensor> {
        self.placed.get(index).map(|placed| &placed.view)
    }
}

impl Index<usize> for Tensors<'_> {
    type Output = Tensor;

    fn index(&self, index: usize) -> &Tensor {
        &self.placed[index].view
    }
}

/// What a case does on the device.
pub trait Operator<T>: Fn(&Tensors) -> vkiln::Result<T> + Sync + 'static {}
impl<T, F: Fn(&Tensors) -> vkiln::Result<T> + Sync + 'static> Operator<T> for F {}

/// The same on the host.
pub trait Reference<T = Expected>: Fn(&[Array]) -> T + Sync + 'static {}
impl<T, F: Fn(&[Array]) -> T + Sync + 'static> Reference<T> for F {}

enum Action {
    Computes(Box<dyn Operator<Tensor>>, Box<dyn Reference>),
    Approximates(Box<dyn Operator<Vec<Tensor>>>, Box<dyn Reference<Vec<Near>>>),
    Updates(Box<dyn Operator<()>>, Box<dyn Reference>),
    Refuses(Box<dyn Operator<()>>, &'static str),
}

pub struct Case {
    /// `family/group/detail`.
    pub name: String,
    inputs: Vec<Input>,
    action: Action,
    faults: bool,
    waits: bool,
    pub splits: bool,
    pub slow: bool,
    pub native_only: bool,
    each_kernel: bool,
    pub matrix_kernel: Option<&'static str>,
    /// With fewer registers than this for each invocation, that kernel need not run.
    pub matrix_registers: u32,
}

/// Collects one family's cases.
///
/// Names are `group/detail`. Neighbours in one group run on one thread, so cases that share
/// pipelines should share a group: each other group compiles them again.
pub struct Table<'a> {
    pub family: &'static str,
    pub cases: &'a mut Vec<Case>,
}

impl Table<'_> {
    /// `operator` gives what `reference` does, and leaves its inputs as they were.
    pub fn computes(
        &mut self,
        name: impl Display,
        inputs: impl Into<Vec<Input>>,
        operator: impl Operator<Tensor>,
        reference: impl Reference,
    ) -> &mut Case {
        self.add(name, inputs.into(), Action::Computes(Box::new(operator), Box::new(reference)))
    }

    /// The same for several results, each of which is judged as a whole.
    pub fn approximates(
        &mut self,
        name: impl Display,
        inputs: impl Into<Vec<Input>>,
        operator: impl Operator<Vec<Tensor>>,
        reference: impl Reference<Vec<Near>>,
    ) -> &mut Case {
        self.add(name, inputs.into(), Action::Approximates(Box::new(operator), Box::new(reference)))
    }

    /// `operator` turns the first input into what `reference` gives, and changes nothing else.
    pub fn updates(
        &mut self,
        name: impl Display,
        inputs: impl Into<Vec<Input>>,
        operator: impl Operator<()>,
        reference: impl Reference,
    ) -> &mut Case {
        self.add(name, inputs.into(), Action::Updates(Box::new(operator), Box::new(reference)))
    }

    /// `operator` changes nothing, and fails with an error that contains `message`.
    pub fn refuses<T>(
        &mut self,
        name: impl Display,
        inputs: impl Into<Vec<Input>>,
        operator: impl Operator<T>,
        message: &'static str,
    ) {
        let operator = Box::new(move |inputs: &Tensors| operator(inputs).map(drop));
        self.add(format!("refused/{name}"), inputs.into(), Action::Refuses(operator, message));
    }

    /// Marks the family's cases so far as slow in software, if their `group/detail` starts with one
    /// of `prefixes`.
    pub fn mark_slow(&mut self, prefixes: &[&str]) {
        for prefix in prefixes.iter().map(|prefix| format!("{}/{prefix}", self.family)) {
            let named = self.cases.iter_mut().filter(|case| case.name.starts_with(&prefix));
            named.for_each(|case| case.slow = true);
        }
    }

    /// Adds cases whose kernel has one module, so that masking features would only repeat them.
    pub fn native_only(&mut self, add: impl FnOnce(&mut Self)) {
        let before = self.cases.len();
        add(self);
        self.cases[before..].iter_mut().for_each(|case| case.native_only = true);
    }

    fn add(&mut self, name: impl Display, inputs: Vec<Input>, action: Action) -> &mut Case {
        let (name, index) = (format!("{}/{name}", self.family), self.cases.len());
        self.cases.push(Case {
            name,
            inputs,
            action,
            faults: false,
            waits: false,
            splits: false,
            slow: false,
            native_only: false,
            each_kernel: false,
            matrix_kernel: None,
            matrix_registers: 0,
        });
        &mut self.cases[index]
    }
}

impl Case {
    /// Every read-back of the result has to report a kernel's fault.
    pub fn faults(&mut self) -> &mut Self {
        self.faults = true;
        self
    }

    /// The operator waits for the device or makes a trainer, so no graph can hold it.
    pub fn waits(&mut self) -> &mut Self {
        self.waits = true;
        self
    }

    /// Whether to run this with its grids split, too. It should span several workgroups.
    pub fn also_split(&mut self, on: bool) -> &mut Self {
        self.splits = on;
        self
    }

    /// Whether a software device leaves this to `--slow`, because it compiles for many seconds.
    pub fn slow_in_software(&mut self, on: bool) -> &mut Self {
        self.slow = on;
        self
    }

    /// Runs this on every kernel that tuning could choose for it, and not on the default alone.
    pub fn on_each_kernel(&mut self) -> &mut Self {
        self.each_kernel = true;
        self
    }

    /// The kernel that has to run if the Context uses matrix units, or several with " or " between them.
    pub fn on_matrix_units(&mut self, kernel: &'static str) -> &mut Self {
        self.matrix_kernel = Some(kernel);
        self
    }

    pub fn group(&self) -> &str {
        self.name.rsplit_once('/').map_or(&self.name, |(group, _)| group)
    }

    pub fn run(&self, context: &Context, replays: bool) -> Result<()> {
        let outcome = match self.each_kernel {
            true => context.for_each_kernel(|round| {
                self.check(context, replays)
                    .map_err(|failure| Failure(format!("on kernel {round}: {failure}")))
            }),
            false => self.check(context, replays),
        };
        // Even after a failure, so that the next case inherits neither a fault nor buffers.
        let (finished, guards) = (context.flush(), context.check_guards());
        outcome.and(finished.and(guards).map_err(Failure::from))
    }

    fn check(&self, context: &Context, replays: bool) -> Result<()> {
        let place = |(input, seed): (&Input, u64)| input.place(context, seed);
        let both: Vec<_> = self.inputs.iter().zip(1..).map(place).collect::<Result<_>>()?;
        let (arrays, placed): (Vec<_>, Vec<_>) = both.into_iter().unzip();
        let tensors = Tensors { context, placed: &placed };
        let replays = replays && !self.waits;
        let mut untouched = placed.iter().enumerate();
        match &self.action {
            Action::Computes(operator, reference) => {
                let result = operator(&tensors)?;
                let expected = reference(&arrays);
                let check = |x: &Tensor| match self.faults {
                    true => check_fault(x).and_then(|()| check_fault(x)),
                    false => expected.check_tensor(x),
                };
                check(&result)?;
                if replays {
                    check_replayed(&tensors, operator, check)?;
                }
            }
            Action::Approximates(operator, reference) => {
                let (results, expected) = (operator(&tensors)?, reference(&arrays));
                near::check_all(&expected, &results)?;
                if replays {
                    check_replayed(&tensors, operator, |all| near::check_all(&expected, all))?;
                }
            }
            Action::Updates(operator, reference) => {
                operator(&tensors)?;
                if let Some((_, target @ Placed { view, .. })) = untouched.next() {
                    reference(&arrays).check(view.dtype(), view.shape(), &target.read_view()?)?;
                }
            }
            Action::Refuses(operator, message) => check_refusal(operator(&tensors), message)?,
        }
        untouched.try_for_each(|(index, input)| input.check_unchanged(index))
    }
}

fn check_fault(result: &Tensor) -> Result<()> {
    match download(result) {
        Err(Error::Kernel { .. }) => Ok(()),
        _ => Err(Failure("a read-back reported no kernel fault".into())),
    }
}

fn check_replayed<T>(
    inputs: &Tensors,
    operator: &impl Fn(&Tensors) -> vkiln::Result<T>,
    check: impl Fn(&T) -> Result<()>,
) -> Result<()> {
    replayed(inputs, operator)
        .and_then(|result| check(&result))
        .map_err(|failure| Failure(format!("from a graph: {failure}")))
}

/// The result of a graph that was captured and first replayed while the inputs held only zeros, and
/// then replayed with the real values in other memory.
fn replayed<T>(inputs: &Tensors, operator: &impl Fn(&Tensors) -> vkiln::Result<T>) -> Result<T> {
    let blanks: Vec<_> = inputs.placed.iter().map(Placed::blank).collect::<vkiln::Result<_>>()?;
    let (graph, result) = Graph::capture(inputs.context, || operator(inputs))?;
    graph.replay()?;
    let used = blanks.iter().filter(|(memory, _)| graph.uses(memory));
    graph.replay_with(&Vec::from_iter(used.map(|(memory, values)| (*memory, values))))?;
    blanks.iter().try_for_each(|(memory, values)| memory.copy_from(values))?;
    Ok(result)
}

fn check_refusal(outcome: vkiln::Result<()>, message: &str) -> Result<()> {
    let found = match outcome {
        Ok(()) => "it succeeded".into(),
        Err(error @ (Error::InvalidArgument { .. } | Error::Unsupported { .. }))
            if error.to_string().contains(message) =>
        {
            return Ok(());
        }
        Err(error) => format!("the error is \"{error}\""),
    };
    Err(Failure(format!("expected a refusal with \"{message}\", but {found}")))
}
