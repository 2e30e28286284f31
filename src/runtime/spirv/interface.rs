//! What a compute shader expects of its caller, read from its SPIR-V.

use spirv::{
    BuiltIn, Decoration, Dim, ExecutionMode, ExecutionModel, ImageFormat, Op, StorageClass,
};

use super::alignment::assumed_alignment;
use super::stream::{Instruction, instructions, string};
use super::types::{Definitions, Scalar};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ImageType {
    /// 2 or 3.
    pub dimensions: usize,
    pub texel: Scalar,
    pub format: ImageFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BindingKind {
    /// A storage buffer whose members of fixed size span this many bytes.
    Storage(u64),
    /// A uniform block of this many bytes.
    Uniform(u64),
    StorageImage(ImageType),
    SampledImage(ImageType),
    /// A `buffer_reference` in the push constants, to members that span this many bytes.
    Address(u64),
}

/// A place for one argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Binding {
    /// The binding number, or an address's byte offset in the push constants.
    pub slot: u32,
    pub name: String,
    pub kind: BindingKind,
    pub writes: bool,
    /// What the shader assumes that an address is a multiple of; 1 for a descriptor.
    pub alignment: u32,
}

/// A push constant that is not an address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Value {
    pub name: String,
    pub offset: u32,
    pub size: u32,
    /// The kind of a 32-bit scalar, or of the items of an array of them.
    pub scalar: Option<Scalar>,
}

/// A specialisation constant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Constant {
    pub id: u32,
    pub name: String,
    /// `None` if it is not 32 bits wide.
    pub scalar: Option<Scalar>,
}

/// The local size along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LocalSize {
    pub default: u32,
    /// The specialisation constant that sets it, if one does.
    pub constant: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub entry: String,
    /// The SPIR-V version: major and minor.
    pub version: (u8, u8),
    pub capabilities: Vec<u32>,
    /// Descriptors by binding number, then addresses by offset: the order of the arguments.
    pub bindings: Vec<Binding>,
    /// The push constants that follow the addresses.
    pub values: Vec<Value>,
    pub constants: Vec<Constant>,
    pub local_size: [LocalSize; 3],
    pub uses_local_size_id: bool,
}

impl Interface {
    /// `specialization` gives constants their values, as (id, value), since sizes may depend on
    /// them.
    pub fn read(module: &[u32], specialization: &[(u32, u32)]) -> Result<Self, String> {
        let all = instructions(module)?;
        let definitions = Definitions::new(&all, specialization);
        let with = |op| all.iter().filter(move |i| i.op == Some(op)).map(|i| i.operands);

        let entry = match with(Op::EntryPoint).collect::<Vec<_>>()[..] {
            [[model, _, name @ ..]] if *model == ExecutionModel::GLCompute as u32 => string(name),
            _ => return Err("the module must have one entry point, a compute shader".into()),
        };
        let [_, minor, major, _] = module[1].to_le_bytes();
        let uses_local_size_id = with(Op::ExecutionModeId)
            .any(|operands| operands.get(1) == Some(&(ExecutionMode::LocalSizeId as u32)));
        let mut this = Self {
            entry,
            version: (major, minor),
            capabilities: with(Op::Capability).filter_map(|o| o.first().copied()).collect(),
            bindings: Vec::new(),
            values: Vec::new(),
            constants: constants(&all, &definitions),
            local_size: local_size(&all, &definitions).ok_or("the shader has no local size")?,
            uses_local_size_id,
        };

        let mut addresses = Vec::new();
        for (id, class, of_type) in variables(&all, &definitions) {
            match class {
                StorageClass::PushConstant => {
                    (addresses, this.values) = push_constants(&all, &definitions, of_type)?;
                }
                StorageClass::StorageBuffer
                | StorageClass::Uniform
                | StorageClass::UniformConstant => {
                    this.add_descriptor(descriptor(&definitions, id, class, of_type)?)?;
                }
                _ => {}
            }
        }
        this.bindings.sort_by_key(|binding| binding.slot);
        this.bindings.extend(addresses);
        Ok(this)
    }

    /// Several declarations may share a binding, to see one buffer as different types.
    fn add_descriptor(&mut self, new: Binding) -> Result<(), String> {
        let Some(old) = self.bindings.iter_mut().find(|old| old.slot == new.slot) else {
            self.bindings.push(new);
            return Ok(());
        };
        old.writes |= new.writes;
        old.kind = match (old.kind, new.kind) {
            (BindingKind::Storage(a), BindingKind::Storage(b)) => BindingKind::Storage(a.max(b)),
            (a, b) if a == b => a,
            _ => return Err(format!("binding {} is declared as two different things", new.slot)),
        };
        Ok(())
    }

    /// The bindings that go through a descriptor set.
    pub fn descriptors(&self) -> &[Binding] {
        let count = self.bindings.partition_point(|b| !matches!(b.kind, BindingKind::Address(_)));
        &self.bindings[..count]
    }

    /// The bytes of the push constants that hold values.
    pub fn value_range(&self) -> std::ops::Range<usize> {
        let end = self.values.iter().map(|v| v.offset as usize + v.size as usize).max();
        self.values.iter().map(|v| v.offset as usize).min().unwrap_or(0)..end.unwrap_or(0)
    }

    /// Bytes of push constants in all, in whole words.
    pub fn push_size(&self) -> usize {
        let addresses = &self.bindings[self.descriptors().len()..];
        let ends = addresses.iter().map(|address| address.slot as usize + 8);
        ends.fold(self.value_range().end, usize::max).next_multiple_of(4)
    }

    /// Bytes of shared memory under these constants, if the sizes can be worked out.
    pub fn shared_memory(module: &[u32], specialization: &[(u32, u32)]) -> Option<u64> {
        let all = instructions(module).ok()?;
        let definitions = Definitions::new(&all, specialization);
        let mut shared = variables(&all, &definitions).filter(|v| v.1 == StorageClass::Workgroup);
        shared
            .try_fold(0u64, |sum, (.., of_type)| sum.checked_add(definitions.size(of_type, None)?))
    }
}

/// Each variable's id, storage class and the type that it holds.
fn variables<'a>(
    all: &'a [Instruction<'_>],
    definitions: &'a Definitions<'_>,
) -> impl Iterator<Item = (u32, StorageClass, u32)> + 'a {
    all.iter().filter_map(|instruction| match (instruction.op?, instruction.operands) {
        (Op::Variable, &[pointer, id, class, ..]) => {
            Some((id, StorageClass::from_u32(class)?, definitions.pointee(pointer)?))
        }
        _ => None,
    })
}

fn constants(all: &[Instruction<'_>], definitions: &Definitions<'_>) -> Vec<Constant> {
    let read = |instruction: &Instruction<'_>| match (instruction.op?, instruction.operands) {
        (Op::Decorate, &[target, which, id]) if which == Decoration::SpecId as u32 => {
            let scalar = definitions.scalar(definitions.type_of_constant(target)?)?;
            let name = definitions.name((target, None));
            Some(Constant { id, name, scalar: (scalar.1 == 32).then_some(scalar.0) })
        }
        _ => None,
    };
    let mut constants: Vec<_> = all.iter().filter_map(read).collect();
    constants.sort_by_key(|constant| (constant.id, constant.name.is_empty()));
    constants.dedup_by_key(|constant| constant.id);
    constants
}

fn local_size(all: &[Instruction<'_>], definitions: &Definitions<'_>) -> Option<[LocalSize; 3]> {
    let from_ids = |ids: &[u32]| {
        let axis = |axis: usize| {
            let id = *ids.get(axis)?;
            let constant = definitions.decoration((id, None), Decoration::SpecId);
            Some(LocalSize { default: definitions.value(id)?, constant })
        };
        Some([axis(0)?, axis(1)?, axis(2)?])
    };
    let mut from_mode = None;
    for instruction in all {
        match (instruction.op, instruction.operands) {
            // The built-in overrides the execution mode.
            (Some(Op::Decorate), &[id, which, built_in])
                if which == Decoration::BuiltIn as u32
                    && built_in == BuiltIn::WorkgroupSize as u32 =>
            {
                return from_ids(definitions.get(id)?.1);
            }
            (Some(Op::ExecutionMode), &[_, mode, x, y, z])
                if mode == ExecutionMode::LocalSize as u32 =>
            {
                from_mode = Some([x, y, z].map(|default| LocalSize { default, constant: None }));
            }
            (Some(Op::ExecutionModeId), [_, mode, ids @ ..])
                if *mode == ExecutionMode::LocalSizeId as u32 =>
            {
                from_mode = from_ids(ids);
            }
            _ => {}
        }
    }
    from_mode
}

fn descriptor(
    definitions: &Definitions<'_>,
    id: u32,
    class: StorageClass,
    of_type: u32,
) -> Result<Binding, String> {
    let decoration = |id, which| definitions.decoration((id, None), which);
    let slot = decoration(id, Decoration::Binding).ok_or("a resource has no binding number")?;
    if let Some(set @ 1..) = decoration(id, Decoration::DescriptorSet) {
        return Err(format!("binding {slot} is in set {set}; only set 0 is supported"));
    }
    let unsupported = || {
        format!(
            "binding {slot} must be one buffer, uniform block, 2D or 3D image, or 2D or 3D combined \
             sampler, and hold no buffer reference"
        )
    };
    let image = |image| match definitions.get(image)? {
        (Op::TypeImage, &[texel, dim, _, 0, 0, sampled, format, ..]) => {
            let dimensions =
                [(Dim::Dim2D, 2), (Dim::Dim3D, 3)].into_iter().find(|d| d.0 as u32 == dim)?.1;
            let (texel, format) = (definitions.scalar(texel)?.0, ImageFormat::from_u32(format)?);
            Some((ImageType { dimensions, texel, format }, sampled == 2))
        }
        _ => None,
    };
    let kind = match definitions.get(of_type).ok_or_else(unsupported)? {
        (Op::TypeStruct, _) => {
            let size = definitions.size(of_type, None).ok_or_else(unsupported)?;
            // Before SPIR-V 1.3 a storage buffer is a uniform with this decoration.
            let storage = class == StorageClass::StorageBuffer
                || decoration(of_type, Decoration::BufferBlock).is_some();
            if storage { BindingKind::Storage(size) } else { BindingKind::Uniform(size) }
        }
        (Op::TypeSampledImage, &[inner]) => {
            BindingKind::SampledImage(image(inner).ok_or_else(unsupported)?.0)
        }
        _ => BindingKind::StorageImage(image(of_type).filter(|i| i.1).ok_or_else(unsupported)?.0),
    };
    let writable = matches!(kind, BindingKind::Storage(_) | BindingKind::StorageImage(_));
    let read_only =
        decoration(id, Decoration::NonWritable).is_some() || definitions.is_read_only(of_type);
    let names = [definitions.name((id, None)), definitions.name((of_type, None))];
    let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or_default();
    Ok(Binding { slot, name, kind, writes: writable && !read_only, alignment: 1 })
}

fn push_constants(
    all: &[Instruction<'_>],
    definitions: &Definitions<'_>,
    block: u32,
) -> Result<(Vec<Binding>, Vec<Value>), String> {
    let unsupported =
        |index| format!("push constant {index} must be a buffer reference, or hold only numbers");
    let Some((Op::TypeStruct, members)) = definitions.get(block) else {
        return Err(unsupported(0));
    };
    let (mut addresses, mut values) = (Vec::new(), Vec::new());
    for (index, &member) in (0..).zip(members) {
        let target = (block, Some(index));
        let offset =
            definitions.decoration(target, Decoration::Offset).ok_or(unsupported(index))?;
        let name = definitions.name(target);
        if let Some(pointee) = definitions.pointee(member) {
            let kind =
                BindingKind::Address(definitions.size(pointee, None).ok_or(unsupported(index))?);
            let writes = !definitions.is_read_only(pointee);
            addresses.push(Binding {
                slot: offset,
                name,
                kind,
                writes,
                alignment: assumed_alignment(all, member),
            });
        } else {
            let size = definitions.size(member, Some(target)).and_then(|size| size.try_into().ok());
            let item = match definitions.get(member) {
                Some((Op::TypeArray, &[item, _])) => item,
                _ => member,
            };
            let scalar = definitions.scalar(item).filter(|s| s.1 == 32).map(|s| s.0);
            values.push(Value { name, offset, size: size.ok_or(unsupported(index))?, scalar });
        }
    }
    addresses.sort_by_key(|address| address.slot);
    if addresses.last().is_some_and(|last| values.iter().any(|value| value.offset <= last.slot)) {
        return Err("buffer references must come before the other push constants".into());
    }
    Ok((addresses, values))
}
