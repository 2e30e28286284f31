//! A SPIR-V module, with what it takes and what it needs of a device.

use std::borrow::Cow;
use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use spirv::Capability;

use crate::runtime::core::Core;
use crate::runtime::spirv::{
    Binding, BindingKind, FloatChanges, Interface, float_modes, make_splittable, replace_stand_ins,
};
use crate::vk::{DescriptorKind, Features, FloatControls, Limits};

pub(crate) struct Module {
    pub spirv: Vec<u32>,
    pub interface: Interface,
    pub entry: CString,
    pub needs: Features,
    /// The interface's layout of the push constants, worked out once: all of them, and the values.
    pub push_size: usize,
    pub value_range: Range<usize>,
    /// Stands for the code in caches, so that equal modules share their pipelines.
    pub digest: [u32; 4],
    /// Whether it is vkiln's own, and not a user's.
    pub is_built_in: bool,
    specialization: Vec<(u32, u32)>,
    splittable: OnceLock<Result<Option<Box<Module>>, String>>,
}

impl Module {
    pub fn new(spirv: Vec<u32>) -> Result<Self, String> {
        Self::specialized(spirv, Vec::new())
    }

    /// One of the crate's own modules, which is fitted to each device.
    pub fn built_in(spirv: Vec<u32>) -> Result<Self, String> {
        Self::read(spirv, Vec::new(), true)
    }

    /// The module with the sizes that its blocks have under these constants.
    pub fn specialized(spirv: Vec<u32>, specialization: Vec<(u32, u32)>) -> Result<Self, String> {
        Self::read(spirv, specialization, false)
    }

    fn read(
        spirv: Vec<u32>,
        specialization: Vec<(u32, u32)>,
        is_built_in: bool,
    ) -> Result<Self, String> {
        let interface = Interface::read(&spirv, &specialization)?;
        let mut needs = Features::empty();
        needs.set(Features::LOCAL_SIZE_ID, interface.uses_local_size_id);
        for &number in &interface.capabilities {
            let capability = Capability::from_u32(number);
            needs |= capability.and_then(feature_of).ok_or_else(|| {
                let name = capability.map_or(number.to_string(), |c| format!("{c:?}"));
                format!("it needs the SPIR-V capability {name}, which vkiln does not enable")
            })?;
        }
        let digest = bytemuck::cast([0u8, 1].map(|salt| {
            let mut hasher = DefaultHasher::new();
            (salt, is_built_in, &spirv).hash(&mut hasher);
            hasher.finish()
        }));
        let entry = CString::new(interface.entry.as_str()).map_err(|e| e.to_string())?;
        let (push_size, value_range, splittable) =
            (interface.push_size(), interface.value_range(), OnceLock::new());
        Ok(Self {
            spirv,
            interface,
            entry,
            needs,
            push_size,
            value_range,
            digest,
            is_built_in,
            specialization,
            splittable,
        })
    }

    /// The module that runs a part of a grid, with the part's offsets as its last descriptor.
    ///
    /// `None` means that this one will do, because it never asks where it is.
    pub fn splittable(&self) -> Result<Option<&Module>, String> {
        let rewrite = || {
            let binding =
                self.interface.descriptors().last().map_or(0, |b| b.slot.saturating_add(1));
            make_splittable(&self.spirv, binding)?
                .map(|m| {
                    Module::read(m, self.specialization.clone(), self.is_built_in).map(Box::new)
                })
                .transpose()
        };
        self.splittable.get_or_init(rewrite).as_ref().map(Option::as_deref).map_err(Clone::clone)
    }

    /// What the driver gets. A user's module stays as it is, if the device has its float controls.
    pub fn code_for(&self, core: &Core) -> Result<Cow<'_, [u32]>, String> {
        let controls = FloatControls::of(&core.device);
        if !self.is_built_in {
            let mut modes = float_modes(&self.spirv)?.into_iter();
            return match modes.find(|&(mode, bits)| !controls.offers(mode, bits)) {
                Some((mode, bits)) => Err(format!(
                    "it declares {mode:?} for {bits}-bit floats, which the device lacks"
                )),
                None => Ok(Cow::Borrowed(&self.spirv)),
            };
        }
        let changes = FloatChanges {
            modes: &controls.modes(),
            packs_by_conversion: controls.packs_by_conversion(),
            unpacks_subnormals: !controls.keeps_f16_subnormals()
                && !core.packs_halves_exactly.load(Ordering::Relaxed),
        };
        let code = changes.apply(&self.spirv)?;
        let keeps_stand_ins = controls.is_metal();
        #[cfg(test)]
        let keeps_stand_ins =
            keeps_stand_ins || core.device.faults.is_metal.load(Ordering::Relaxed);
        Ok(Cow::Owned(if keeps_stand_ins { code } else { replace_stand_ins(&code)? }))
    }

    /// `constants`, with those that set the local size.
    pub fn all_constants(&self, constants: &[(u32, u32)], local_size: [u32; 3]) -> Vec<(u32, u32)> {
        let mut all = constants.to_vec();
        for (axis, size) in self.interface.local_size.iter().zip(local_size) {
            all.retain(|constant| Some(constant.0) != axis.constant);
            all.extend(axis.constant.map(|id| (id, size)));
        }
        all
    }

    /// The numbers and kinds of its descriptors.
    pub fn set_layout(&self) -> Vec<(u32, DescriptorKind)> {
        let describe = |binding: &Binding| {
            Some((
                binding.slot,
                match binding.kind {
                    BindingKind::Storage(_) => DescriptorKind::StorageBuffer,
                    BindingKind::Uniform(_) => DescriptorKind::UniformBuffer,
                    BindingKind::StorageImage(_) => DescriptorKind::StorageImage,
                    BindingKind::SampledImage(_) => DescriptorKind::SampledImage,
                    BindingKind::Address(_) => return None,
                },
            ))
        };
        self.interface.bindings.iter().filter_map(describe).collect()
    }

    /// Says what the module, with this local size and these constants, asks past `limits`.
    pub fn check_limits(
        &self,
        limits: &Limits,
        local_size: [u32; 3],
        constants: &[(u32, u32)],
    ) -> Result<(), String> {
        let layout = self.set_layout();
        let count = |kind| layout.iter().filter(|binding| binding.1 == kind).count() as u64;
        let [x, y, z] = local_size.map(u64::from);
        let shared = Interface::shared_memory(&self.spirv, constants).unwrap_or_else(|| {
            log::warn!("a shader's shared memory is not checked, as its size cannot be worked out");
            0
        });
        let demands = [
            ("invocations along x", x, limits.max_local_size[0]),
            ("invocations along y", y, limits.max_local_size[1]),
            ("invocations along z", z, limits.max_local_size[2]),
            ("invocations in a workgroup", (x * y).saturating_mul(z), limits.max_invocations),
            ("bytes of shared memory", shared, limits.max_shared_memory),
            ("bytes of push constants", self.push_size as u64, push_limit(limits)),
            ("storage buffers", count(DescriptorKind::StorageBuffer), limits.max_storage_buffers),
            ("uniform blocks", count(DescriptorKind::UniformBuffer), limits.max_uniform_buffers),
            ("storage images", count(DescriptorKind::StorageImage), limits.max_storage_images),
            ("sampled images", count(DescriptorKind::SampledImage), limits.max_sampled_images),
        ];
        match demands.into_iter().find(|&(_, asked, limit)| asked > u64::from(limit)) {
            Some((what, asked, limit)) => {
                Err(format!("it needs {asked} {what}; the limit is {limit}"))
            }
            None => Ok(()),
        }
    }
}

/// The launcher's room for push constants.
pub(crate) const MAX_PUSH_BYTES: usize = 256;

fn push_limit(limits: &Limits) -> u32 {
    limits.max_push_constants.min(MAX_PUSH_BYTES as u32)
}

/// What a device needs for a capability; `None` if vkiln never turns it on.
fn feature_of(capability: Capability) -> Option<Features> {
    use Capability::*;
    Some(match capability {
        Shader | Matrix | ImageQuery | GroupNonUniform | PhysicalStorageBufferAddresses => {
            Features::empty()
        }
        // These are offered for each width of float, which `Module::code_for` checks.
        SignedZeroInfNanPreserve
        | DenormPreserve
        | DenormFlushToZero
        | RoundingModeRTE
        | RoundingModeRTZ => Features::empty(),
        StorageBuffer8BitAccess => Features::STORAGE_8,
        StorageBuffer16BitAccess => Features::STORAGE_16,
        Float16 => Features::FLOAT_16,
        Float64 => Features::FLOAT_64,
        Int8 => Features::INT_8,
        Int16 => Features::INT_16,
        Int64 => Features::INT_64,
        GroupNonUniformVote
        | GroupNonUniformBallot
        | GroupNonUniformArithmetic
        | GroupNonUniformShuffle
        | GroupNonUniformShuffleRelative => Features::SUBGROUPS,
        VulkanMemoryModel | VulkanMemoryModelDeviceScope => Features::MEMORY_MODEL,
        CooperativeMatrixKHR => Features::COOPERATIVE_MATRIX,
        BFloat16TypeKHR | BFloat16CooperativeMatrixKHR => Features::BF16_MATRICES,
        CooperativeMatrixConversionsNV
        | CooperativeMatrixReductionsNV
        | CooperativeMatrixPerElementOperationsNV => Features::MATRIX_OPERATIONS,
        CooperativeMatrixTensorAddressingNV | TensorAddressingNV => Features::WORKGROUP_MATRICES,
        AtomicFloat32AddEXT => Features::ATOMIC_ADD_F32,
        DotProduct | DotProductInput4x8BitPacked => Features::INTEGER_DOT_PRODUCT,
        Int64Atomics => Features::ATOMIC_INT_64,
        StorageImageExtendedFormats => Features::EXTENDED_IMAGE_FORMATS,
        StorageImageWriteWithoutFormat => Features::IMAGE_WRITE_WITHOUT_FORMAT,
        _ => return None,
    })
}

#[cfg(test)]
mod tests;
