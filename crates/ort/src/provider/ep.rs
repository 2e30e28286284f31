//! One session's provider.

use std::cell::Cell;
use std::ffi::c_char;

use log::Level;
use ort_sys::*;
use vkiln::engine::EngineBuilder;
use vkiln::{Adapter, Context};

use super::allocator::Allocator;
use super::graph::{Graph, Node};
use super::kernel::Kernel;
use super::logging::Logger;
use super::partition::{Partition, partition};
use super::runtime::{check, entry, ep_api, is_at_least};
use super::{NAME, abi};
use crate::failure::{Failure, Result};
use crate::ffi;
use crate::options::Options;

#[repr(C)]
pub struct Ep {
    table: abi::Ep,
    options: Options,
    context: Context,
    pub logger: Logger,
    /// Whether the session lets nodes run on the CPU.
    pub may_fall_back: bool,
    saves_context_model: bool,
    has_fused: Cell<bool>,
}

impl Ep {
    /// `entries` are the session's, and `adapter` gives the device that it was added with.
    pub fn new(
        entries: &[(String, String)],
        adapter: impl FnOnce() -> vkiln::Result<Adapter>,
        logger: Logger,
    ) -> Result<Self> {
        let mut options = Options::default();
        entries.iter().try_for_each(|(key, value)| options.set(key, value))?;
        let table = abi::Ep {
            version: abi::VERSION,
            name,
            capability,
            compile,
            release_compute_infos,
            layouts_options_and_runs: [None; 5],
            create_allocator,
            later: [None; abi::LATER],
        };
        let is_set = |name: &str| entries.iter().any(|(key, value)| key == name && value == "1");
        Ok(Self {
            table,
            context: options.context(adapter)?,
            options,
            logger,
            may_fall_back: !is_set("session.disable_cpu_ep_fallback"),
            saves_context_model: is_set("ep.context_enable"),
            has_fused: Cell::new(false),
        })
    }

    fn partition(&self, graph: Graph) -> Result<Partition> {
        if self.saves_context_model {
            return Err(Failure::unsupported(
                "ep.context_enable is set, and vkiln writes no EPContext nodes",
            ));
        }
        // It would give their fused nodes the same names.
        if self.has_fused.get() && !is_at_least(24, 0) {
            return Err(Failure::unsupported(
                "ONNX Runtime 1.23 lets a plugin into only one of a model's graphs",
            ));
        }
        let partition = partition(graph, &self.builder(graph)?)?;
        self.has_fused.set(!partition.groups.is_empty());
        Ok(partition)
    }

    pub fn builder(&self, graph: Graph) -> Result<EngineBuilder> {
        Ok(self.options.builder(&self.context).external_data(graph.folder()?))
    }
}

impl Drop for Ep {
    fn drop(&mut self) {
        // A program that releases a session expects its memory back. This fails only if the device is lost.
        let _ = self.context.release_cache();
    }
}

extern "system" fn name(_: *const abi::Ep) -> *const c_char {
    NAME.as_ptr()
}

unsafe extern "system" fn capability(
    this: *mut abi::Ep,
    graph: *const OrtGraph,
    support: *mut abi::GraphSupportInfo,
) -> OrtStatusPtr {
    let (ep, graph) = (&*this.cast::<Ep>(), Graph(graph));
    entry(|| {
        let partition = match ep.partition(graph) {
            Ok(partition) => partition,
            Err(failure) => {
                ep.logger.log(
                    Level::Warn,
                    &format!("vkiln leaves the whole graph to other providers: {failure}"),
                );
                return Ok(());
            }
        };
        partition.report().inspect(|report| ep.logger.log(Level::Warn, report));
        let options =
            abi::FusionOptions { version: abi::VERSION, drop_constant_initializers: true };
        let fuse = |nodes: &Vec<Node>| {
            check(((*ep_api()).add_nodes_to_fuse)(
                support,
                nodes.as_ptr().cast(),
                nodes.len(),
                &options,
            ))
        };
        partition.groups.iter().try_for_each(fuse)
    })
}

unsafe extern "system" fn compile(
    this: *mut abi::Ep,
    graphs: *const *const OrtGraph,
    fused: *const *const OrtNode,
    count: usize,
    infos: *mut *mut abi::ComputeInfo,
    _: *mut *mut OrtNode,
) -> OrtStatusPtr {
    entry(|| {
        let build = |(&graph, &fused)| Kernel::new(&*this.cast::<Ep>(), Graph(graph), Node(fused));
        let kernels = ffi::items(graphs, count).iter().zip(ffi::items(fused, count)).map(build);
        for (info, kernel) in
            ffi::items_mut(infos, count).iter_mut().zip(kernels.collect::<Result<Vec<_>>>()?)
        {
            *info = ffi::give(kernel);
        }
        Ok(())
    })
}

unsafe extern "system" fn release_compute_infos(
    _: *mut abi::Ep,
    infos: *mut *mut abi::ComputeInfo,
    count: usize,
) {
    ffi::items(infos, count).iter().for_each(|&info| ffi::release::<Kernel, _>(info));
}

unsafe extern "system" fn create_allocator(
    this: *mut abi::Ep,
    memory: *const OrtMemoryInfo,
    out: *mut *mut OrtAllocator,
) -> OrtStatusPtr {
    *out = ffi::give(Allocator::new(memory, Some((*this.cast::<Ep>()).context.clone())));
    OrtStatusPtr::default()
}
