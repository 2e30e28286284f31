//! A Context's shader modules, layouts, pipelines and samplers. Each is made once and kept.

use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHasher};
use smallvec::SmallVec;

use super::disk_cache::DiskCache;
use super::launch::Launch;
use crate::runtime::Sampler;
use crate::runtime::core::Core;
use crate::runtime::spirv::PACKS_HALVES_EXACTLY;
use crate::vk::{
    DescriptorKind, Device, Features, Pipeline, PipelineId, PipelineLayout, RawSampler, SetLayout,
    ShaderModule,
};
use crate::{Error, Result};

/// A map whose values are each made once, without holding up those who want other keys.
struct Memo<K, V>(Mutex<FxHashMap<K, Slot<V>>>);

type Slot<V> = Arc<Mutex<Option<Arc<V>>>>;

impl<K: Hash + Eq, V> Memo<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let slot = self.0.lock().entry(key).or_default().clone();
        let mut slot = slot.lock();
        match &*slot {
            Some(value) => Ok(value.clone()),
            None => Ok(slot.insert(Arc::new(make()?)).clone()),
        }
    }
}

type Bindings = Vec<(u32, DescriptorKind)>;

pub(crate) struct Caches {
    device: Arc<Device>,
    /// By the module's digest, the local size and the constants.
    pipelines: Memo<Box<[u32]>, Pipeline>,
    modules: Memo<[u32; 4], ShaderModule>,
    /// By the bindings and the bytes of push constants.
    pipeline_layouts: Memo<(Bindings, usize), PipelineLayout>,
    set_layouts: Memo<Bindings, SetLayout>,
    samplers: Memo<(Sampler, bool), RawSampler>,
    disk: Arc<DiskCache>,
}

impl Caches {
    pub fn new(device: &Arc<Device>, folder: Option<&Path>) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            pipelines: Memo::new(),
            modules: Memo::new(),
            pipeline_layouts: Memo::new(),
            set_layouts: Memo::new(),
            samplers: Memo::new(),
            disk: Arc::new(DiskCache::open(device, folder)?),
        })
    }

    /// Writes new pipelines to disk now.
    pub fn save(&self) {
        self.disk.save();
    }

    pub(super) fn sampler(&self, sampler: Sampler, integers: bool) -> Result<Arc<RawSampler>> {
        let make = || RawSampler::new(&self.device, sampler.filter, sampler.address_mode, integers);
        self.samplers.get((sampler, integers), make)
    }

    fn compile(&self, core: &Core, launch: &Launch<'_>) -> Result<Pipeline> {
        let (module, name, local_size) =
            (launch.module, &*launch.grid.name, launch.grid.local_size);
        let mut constants = module.all_constants(launch.constants, local_size);
        let probed = module.interface.constants.iter().find(|c| c.name == PACKS_HALVES_EXACTLY);
        if let Some(probed) = probed.filter(|probed| constants.iter().all(|set| set.0 != probed.id))
        {
            constants.push((probed.id, core.packs_halves_exactly.load(Ordering::Relaxed).into()));
        }
        let full_subgroups =
            module.needs.intersects(Features::COOPERATIVE_MATRIX | Features::SUBGROUPS)
                && self.device.features().contains(Features::FULL_SUBGROUPS)
                && local_size[0] % core.limits.subgroup_size == 0;
        self.check_support(core, launch, &constants)
            .map_err(|why| Error::unsupported(name, why))?;

        let (device, bindings) = (&self.device, module.set_layout());
        let layout = self.pipeline_layouts.get((bindings.clone(), module.push_size), || {
            let make =
                || self.set_layouts.get(bindings.clone(), || SetLayout::new(device, &bindings));
            let set = (!bindings.is_empty()).then(make).transpose()?;
            PipelineLayout::new(device, set.map(|set| set.id()), module.push_size.max(4) as u32)
        })?;
        let shader =
            self.modules.get(module.digest, || ShaderModule::new(device, &module.spirv))?;
        let (start, cache) = (Instant::now(), self.disk.driver_cache());
        let pipeline =
            Pipeline::new(cache, &shader, &module.entry, &layout, &constants, full_subgroups)?;
        log::debug!("compiled a pipeline for {name} in {:.1?}", start.elapsed());
        self.disk.save_soon();
        Ok(pipeline)
    }

    fn check_support(
        &self,
        core: &Core,
        launch: &Launch<'_>,
        constants: &[(u32, u32)],
    ) -> Result<(), String> {
        let (module, local_size) = (launch.module, launch.grid.local_size);
        let missing = module.needs - self.device.features();
        if !missing.is_empty() {
            return Err(format!("it needs features that this Context lacks: {}", missing.names()));
        }
        let (version, newest) = (module.interface.version, self.device.spirv_version());
        if version > newest {
            let ((major, minor), newest) = (version, newest.1);
            return Err(format!(
                "it is SPIR-V {major}.{minor}, and the device reads up to 1.{newest}"
            ));
        }
        let subgroup = core.limits.subgroup_size;
        if module.needs.contains(Features::COOPERATIVE_MATRIX) && local_size[0] % subgroup != 0 {
            return Err(format!(
                "cooperative matrices need a local size x that {subgroup} divides"
            ));
        }
        module.check_limits(&core.limits, local_size, constants)
    }
}

/// One lane's view of the pipeline cache, so that threads on their own streams share no lock.
#[derive(Default)]
pub(crate) struct RecentPipelines(Mutex<FxHashMap<u64, SmallVec<[Recent; 1]>>>);

struct Recent {
    digest: [u32; 4],
    local_size: [u32; 3],
    constants: Box<[(u32, u32)]>,
    pipeline: PipelineId,
}

impl RecentPipelines {
    pub(super) fn get(&self, core: &Core, launch: &Launch<'_>) -> Result<PipelineId> {
        let (digest, local_size, constants) =
            (launch.module.digest, launch.grid.local_size, launch.constants);
        // Hashed and compared where they lie: gathering a key costs as much as looking it up.
        let mut hasher = FxHasher::default();
        (digest[0], local_size[0]).hash(&mut hasher);
        constants.iter().for_each(|constant| hasher.write_u32(constant.1));
        let hash = hasher.finish();
        let is_it = |recent: &&Recent| {
            recent.digest == digest
                && recent.local_size == local_size
                && *recent.constants == *constants
        };
        if let Some(recent) = self.0.lock().get(&hash).and_then(|alike| alike.iter().find(is_it)) {
            return Ok(recent.pipeline);
        }
        let pairs = constants.iter().flat_map(|&(id, value)| [id, value]);
        let (key, caches) =
            (digest.into_iter().chain(local_size).chain(pairs).collect(), &core.caches);
        let pipeline = caches.pipelines.get(key, || caches.compile(core, launch))?.id();
        let recent = Recent { digest, local_size, constants: constants.into(), pipeline };
        self.0.lock().entry(hash).or_default().push(recent);
        Ok(pipeline)
    }
}
