//! The launcher, through which every kernel goes.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::arg::{Arg, describe_format};
use super::grid::{self, Grid, Part};
use super::indirect::{Counts, DeviceExtent};
use super::module::Module;
use crate::runtime::Context;
use crate::runtime::core::Core;
use crate::runtime::fault::{Effect, Report, overflow_message};
use crate::runtime::memory::Span;
use crate::runtime::schedule::command::{Bound, Command, DispatchCommand};
use crate::runtime::schedule::operation::{Access, Accesses, Operation};
use crate::runtime::spirv::{Binding, BindingKind, Scalar, SplitOffsets, reads_workgroup_count};
use crate::vk::{Descriptor, ImageLayout, Stages, Workgroups};
use crate::{Error, Result};

/// One dispatch.
#[derive(Clone, Copy)]
pub(super) struct Launch<'a> {
    pub module: &'a Module,
    pub grid: &'a Grid,
    /// Specialisation constants other than the local size, as (id, value).
    pub constants: &'a [(u32, u32)],
    /// One for each of the module's bindings, in their order.
    pub args: &'a [Arg<'a>],
    /// The push constants that follow the addresses.
    pub values: &'a [u8],
    /// For an indirect dispatch, whose grid then has the capacity as its extent.
    pub device_extent: Option<DeviceExtent<'a>>,
}

impl<'a> Launch<'a> {
    /// Records the dispatch, in parts if it is too large for one.
    pub fn run(&self, context: &Context) -> Result<()> {
        let (core, name) = (context.core(), &*self.grid.name);
        let of_extent = self.device_extent.map(|extent| extent.span.storage.context());
        for other in self.args.iter().filter_map(Arg::context).chain(of_extent) {
            context.check_same(other, name)?;
        }
        let (global, groups) = self.grid.sizes().ok_or_else(|| {
            let extent = self.grid.extent;
            Error::unsupported(
                name,
                format!("the extent {extent:?} needs ids of more than 32 bits"),
            )
        })?;
        // Even with no capacity, an extent on the device has to be checked.
        let groups = if self.device_extent.is_some() { groups.map(|n| n.max(1)) } else { groups };
        if groups.contains(&0) {
            return core.health.check();
        }
        let size =
            grid::part_size(groups, core.limits.max_workgroups, self.grid.work, core.work_limit);
        if size == groups && self.device_extent.is_none() {
            return self.enqueue(context, groups, None, global, self.grid.work);
        }
        self.run_in_parts(context, global, groups, size)
    }

    fn run_in_parts(
        &self,
        context: &Context,
        global: [u32; 3],
        groups: [u32; 3],
        size: [u32; 3],
    ) -> Result<()> {
        let splittable = match self.device_extent {
            _ if size == groups => Ok(None),
            Some(_) if reads_workgroup_count(&self.module.spirv) => {
                Err("it reads `gl_NumWorkGroups`, which the parts of an indirect dispatch lack"
                    .into())
            }
            _ => self.module.splittable(),
        };
        let splittable = splittable.map_err(|reason| {
            let reason = format!("{groups:?} workgroups have to be split, but {reason}");
            Error::unsupported(&*self.grid.name, reason)
        })?;
        let count_on_device = |extent| {
            // A kernel that the device does not support must leave nothing recorded.
            let first = Launch { module: splittable.unwrap_or(self.module), ..*self };
            first.pipeline(context.core(), context.stream_state())?;
            Counts::new(context, extent, self.grid, groups, size)
        };
        let counts = self.device_extent.map(count_on_device).transpose()?;
        for (index, Part { base, count }) in grid::parts(groups, size).enumerate() {
            let local = self.grid.local_size;
            let vector = |of: &dyn Fn(usize) -> u32| [of(0), of(1), of(2), 0];
            let offsets: SplitOffsets = [
                vector(&|i| base[i]),
                vector(&|i| base[i] * local[i]),
                vector(&|i| groups[i] - count[i]),
            ];
            let mut args: SmallVec<[Arg<'_>; 8]> = self.args.into();
            // A later part must keep the faults of the earlier ones.
            for arg in args.iter_mut().filter(|_| base != [0; 3]) {
                if let Arg::Overwritten(span) = *arg {
                    *arg = Arg::Buffer { span, writes: true };
                }
            }
            if splittable.is_some() {
                args.insert(
                    self.module.interface.descriptors().len(),
                    Arg::Block(bytemuck::bytes_of(&offsets)),
                );
            }
            let part = Launch { module: splittable.unwrap_or(self.module), args: &args, ..*self };
            let global =
                std::array::from_fn(|i| (global[i] - offsets[1][i]).min(count[i] * local[i]));
            let work = u128::from(self.grid.work).saturating_mul(grid::volume(count))
                / grid::volume(groups);
            let on_device = counts.as_ref().map(|counts| counts.of_part(index));
            part.enqueue(context, count, on_device, global, work as u64)?;
        }
        Ok(())
    }

    /// Checks the arguments against the shader, as [`Self::run`] expects of its caller.
    pub fn check(&self, context: &Context) -> Result<()> {
        let (interface, name) = (&self.module.interface, &*self.grid.name);
        let invalid = |reason| Err(Error::invalid(name, reason));
        if self.args.len() != interface.bindings.len() {
            let wanted: Vec<_> = interface.bindings.iter().map(describe).collect();
            let (count, found) = (wanted.len(), self.args.len());
            return invalid(format!(
                "it takes {count} arguments ({}), and got {found}",
                wanted.join(", ")
            ));
        }
        let wanted = self.module.value_range.len();
        if self.values.len() != wanted {
            let found = self.values.len();
            return invalid(format!("it takes {wanted} bytes of push constants, and got {found}"));
        }
        for (index, (arg, binding)) in self.args.iter().zip(&interface.bindings).enumerate() {
            if let Err(reason) = arg.check(binding, context.limits()) {
                return invalid(format!("argument {index}, {}, {reason}", describe(binding)));
            }
            if let Arg::Image { image, sampler: Some(_), .. } = arg {
                let as_storage = |other: &Arg<'_>| match other {
                    Arg::Image { image: other, sampler: None, .. } => Arc::ptr_eq(other, image),
                    _ => false,
                };
                if self.args.iter().any(as_storage) {
                    return invalid(format!(
                        "argument {index} samples an image that is also a storage image here"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Checks addresses against the alignment that the shader assumes of them.
    ///
    /// This is for users' kernels. Built-in ones choose each access's width by their constants.
    pub fn check_alignment(&self) -> Result<()> {
        for (index, (arg, binding)) in
            self.args.iter().zip(&self.module.interface.bindings).enumerate()
        {
            let alignment = u64::from(binding.alignment);
            if matches!(arg, Arg::Buffer { span, .. } if !span.address().is_multiple_of(alignment))
            {
                let reason = format!(
                    "argument {index}, {}, assumes an alignment of {alignment} bytes, which this \
                     view's offset lacks; lower its `buffer_reference_align`, or pass a copy",
                    describe(binding)
                );
                return Err(Error::invalid(&*self.grid.name, reason));
            }
        }
        Ok(())
    }

    /// Enqueues one dispatch: of `groups`, or of as many as the device finds in `counts`.
    fn enqueue(
        &self,
        context: &Context,
        groups: [u32; 3],
        counts: Option<Span<'_>>,
        global: [u32; 3],
        work: u64,
    ) -> Result<()> {
        let core = context.core();
        let stream = context.stream_state();
        let pipeline = self.pipeline(core, stream)?;
        // Before the accesses, because the operation borrows both for as long.
        let report;
        let (mut accesses, mut can_fault, mut overflow) = (Accesses::new(), false, None);
        for arg in self.args {
            match *arg {
                Arg::Buffer { span, writes } => {
                    accesses.push(Access::buffer(span, Effect::of(writes)))
                }
                Arg::Overwritten(span) => accesses.push(Access::buffer(span, Effect::Overwrite)),
                Arg::Table { span, reads } => {
                    accesses.push(Access::buffer(*span, Effect::Read));
                    accesses.extend(reads.iter().map(|&span| Access::by_table(span, Effect::Read)));
                }
                Arg::AddressBlock(block) => {
                    let access = |&(span, writes)| Access::by_table(span, Effect::of(writes));
                    accesses.extend(block.buffers.iter().map(access));
                }
                Arg::Image { image, sampler, writes } => {
                    let layout = sampler.map_or(ImageLayout::Storage, |_| ImageLayout::Sampled);
                    accesses.push(Access::image(image, layout, Effect::of(writes)));
                }
                Arg::FaultWord => can_fault = true,
                Arg::OverflowWord => overflow = overflow_message(),
                Arg::Block(_) | Arg::Unused => {}
            }
        }
        let checks_overflow = overflow.is_some();
        report = match can_fault || checks_overflow {
            true => Some(Report::for_dispatch(context, overflow)?),
            false => None,
        };
        let fault_word = report.as_deref().map_or(0, Report::address);
        let words = [fault_word, if checks_overflow { fault_word } else { 0 }];

        let (mut stages, mut workgroups) = (Stages::COMPUTE, Workgroups::Direct(groups));
        if let Some(counts) = counts {
            accesses.push(Access::buffer(counts, Effect::Read));
            (stages, workgroups) =
                (stages | Stages::INDIRECT, Workgroups::Indirect(counts.range()));
        }
        let mut operation = Operation::new(&self.grid.name, stages, accesses, work);
        operation.sizes = Some((global, self.grid.local_size));
        operation.report = report.as_ref();
        operation.writes_for_host |= report.is_some();

        let (mut bindings, mut blocks) = (SmallVec::<[_; 10]>::new(), SmallVec::new());
        for (arg, binding) in self.args.iter().zip(&self.module.interface.bindings) {
            bindings.push((binding.slot, bind(core, arg, binding, words, &mut blocks)?));
        }
        let command = Command::Dispatch(DispatchCommand {
            pipeline,
            bindings: Cow::Borrowed(&bindings),
            blocks,
            values: (self.module.value_range.start, self.values.into()),
            push_size: self.module.push_size,
            workgroups,
        });
        context.enqueue(&operation, &command)
    }
}

/// What `binding` gets for `arg`. The bytes of a parameter block go into `blocks`.
#[inline]
fn bind<'a>(
    core: &Core,
    arg: &Arg<'a>,
    binding: &Binding,
    [fault_word, overflow_word]: [u64; 2],
    blocks: &mut SmallVec<[Cow<'a, [u8]>; 2]>,
) -> Result<Bound> {
    let by_address = matches!(binding.kind, BindingKind::Address(_));
    Ok(match *arg {
        Arg::Buffer { span, .. } | Arg::Overwritten(span) | Arg::Table { span: &span, .. } => {
            if by_address {
                Bound::Address(span.range())
            } else {
                Bound::Storage(span.range())
            }
        }
        Arg::Block(bytes) | Arg::AddressBlock(&super::AddressBlock { bytes, .. }) => {
            let block = blocks.len();
            blocks.push(bytes.into());
            if by_address { Bound::BlockAddress(block) } else { Bound::Uniform(block) }
        }
        Arg::Image { image, sampler, .. } => {
            let integers = describe_format(image.format).1 != Scalar::Float;
            let sampler = sampler.map(|s| core.caches.sampler(s, integers)).transpose()?;
            Bound::Image(Descriptor::image(image.raw(), sampler.as_deref()))
        }
        Arg::FaultWord => Bound::Word(fault_word),
        Arg::OverflowWord => Bound::Word(overflow_word),
        Arg::Unused => Bound::Word(0),
    })
}

fn describe(binding: &Binding) -> String {
    let place = match binding.kind {
        BindingKind::Address(_) => format!("the buffer reference at offset {}", binding.slot),
        _ => format!("binding {}", binding.slot),
    };
    if binding.name.is_empty() { place } else { format!("{place} `{}`", binding.name) }
}
