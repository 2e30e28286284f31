//! Views of ONNX Runtime's graphs, nodes and values.

use std::ffi::c_char;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use ort_sys::*;

use super::runtime::{self, Owned};
use super::value::{OrtTensor, type_and_dims};
use crate::failure::{Failure, Result};
use crate::{ffi, proto};

unsafe fn name(text: Result<*const c_char>) -> Result<String> {
    let not_text = |_| Failure::unsupported("a name is not UTF-8");
    match text? {
        text if text.is_null() => Ok(String::new()),
        text => std::ffi::CStr::from_ptr(text).to_str().map(String::from).map_err(not_text),
    }
}

/// An optional input or output that is left out is `None`.
fn values(all: Result<Vec<*const OrtValueInfo>>) -> Result<Vec<Option<ValueInfo>>> {
    Ok(all?.into_iter().map(|value| (!value.is_null()).then_some(ValueInfo(value))).collect())
}

fn present(all: Result<Vec<*const OrtValueInfo>>) -> Result<Vec<ValueInfo>> {
    Ok(values(all)?.into_iter().flatten().collect())
}

#[derive(Clone, Copy)]
pub struct Graph(pub *const OrtGraph);

impl Graph {
    /// In topological order.
    pub fn nodes(self) -> Result<Vec<Node>> {
        Ok(unsafe { list!(Graph_GetNumNodes, Graph_GetNodes(self.0)) }?
            .into_iter()
            .map(Node)
            .collect())
    }

    pub fn inputs(self) -> Result<Vec<ValueInfo>> {
        present(unsafe { list!(Graph_GetNumInputs, Graph_GetInputs(self.0)) })
    }

    pub fn outputs(self) -> Result<Vec<ValueInfo>> {
        present(unsafe { list!(Graph_GetNumOutputs, Graph_GetOutputs(self.0)) })
    }

    pub fn initializers(self) -> Result<Vec<ValueInfo>> {
        present(unsafe { list!(Graph_GetNumInitializers, Graph_GetInitializers(self.0)) })
    }

    /// The node that it is a subgraph of.
    pub fn parent(self) -> Result<Option<Node>> {
        unsafe { get!(Graph_GetParentNode(self.0)) }
            .map(|node| (!node.is_null()).then_some(Node(node)))
    }

    /// Whether it is from a file in ONNX Runtime's own format. That stores no names of graphs, which ONNX demands.
    pub fn is_in_ort_format(self) -> Result<bool> {
        Ok(unsafe { name(get!(Graph_GetName(self.0))) }?.is_empty())
    }

    fn path(self) -> Result<PathBuf> {
        Ok(Path::new(".").join(unsafe { ffi::path(get!(Graph_GetModelPath(self.0))?) }))
    }

    /// The folder that the model's file really is in. A hub's cache has links to it, and a program may change its
    /// working directory.
    pub fn folder(self) -> Result<PathBuf> {
        let model = self.path()?;
        let file = model.canonicalize().ok().filter(|file| file.is_file());
        let folder = file
            .as_ref()
            .unwrap_or(&model)
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        Ok(folder.unwrap_or(".".as_ref()).canonicalize().unwrap_or_default())
    }

    /// The path from [`folder`](Self::folder) to the external data at `location`, if it is in there.
    pub fn locate(self, location: &Path) -> Option<String> {
        let real = self.path().ok()?.parent()?.join(location).canonicalize().ok()?;
        Some(real.strip_prefix(self.folder().ok()?).ok()?.to_str()?.into())
    }

    /// A model with its versions, and no graph yet.
    pub fn header(self) -> Result<proto::Model> {
        unsafe {
            let count = get!(Graph_GetNumOperatorSets(self.0))?;
            let (mut domains, mut versions) = (vec![null(); count], vec![0; count]);
            call!(Graph_GetOperatorSets(
                self.0,
                domains.as_mut_ptr(),
                versions.as_mut_ptr(),
                count
            ))?;
            let opset = |(domain, version)| Ok(proto::Opset { domain: name(Ok(domain))?, version });
            let opsets = domains.into_iter().zip(versions).map(opset).collect::<Result<_>>()?;
            Ok(proto::Model {
                ir_version: get!(Graph_GetOnnxIRVersion(self.0))?,
                graph: None,
                opsets,
            })
        }
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Node(pub *const OrtNode);

impl Node {
    pub fn name(self) -> Result<String> {
        unsafe { name(get!(Node_GetName(self.0))) }
    }

    pub fn op(self) -> Result<String> {
        unsafe { name(get!(Node_GetOperatorType(self.0))) }
    }

    pub fn domain(self) -> Result<String> {
        unsafe { name(get!(Node_GetDomain(self.0))) }
    }

    /// Whether a provider has it already.
    pub fn is_taken(self) -> Result<bool> {
        Ok(!unsafe { name(get!(Node_GetEpName(self.0))) }?.is_empty())
    }

    pub fn inputs(self) -> Result<Vec<Option<ValueInfo>>> {
        values(unsafe { list!(Node_GetNumInputs, Node_GetInputs(self.0)) })
    }

    pub fn outputs(self) -> Result<Vec<Option<ValueInfo>>> {
        values(unsafe { list!(Node_GetNumOutputs, Node_GetOutputs(self.0)) })
    }

    /// Its inputs, and what its subgraphs read from outside.
    pub fn reads(self) -> Result<Vec<ValueInfo>> {
        let implicit =
            present(unsafe { list!(Node_GetNumImplicitInputs, Node_GetImplicitInputs(self.0)) })?;
        Ok(self.inputs()?.into_iter().flatten().chain(implicit).collect())
    }

    pub fn attributes(self) -> Result<Vec<Attribute>> {
        Ok(unsafe { list!(Node_GetNumAttributes, Node_GetAttributes(self.0)) }?
            .into_iter()
            .map(Attribute)
            .collect())
    }

    /// Each with its attribute's name.
    pub fn subgraphs(self) -> Result<Vec<(String, Graph)>> {
        unsafe {
            let count = get!(Node_GetNumSubgraphs(self.0))?;
            let (mut graphs, mut names) = (vec![null(); count], vec![null(); count]);
            if count > 0 {
                call!(Node_GetSubgraphs(self.0, graphs.as_mut_ptr(), count, names.as_mut_ptr()))?;
            }
            names
                .into_iter()
                .zip(graphs)
                .map(|(text, graph)| Ok((name(Ok(text))?, Graph(graph))))
                .collect()
        }
    }
}

#[derive(Clone, Copy)]
pub struct Attribute(*const OrtOpAttr);

impl Attribute {
    pub fn name(self) -> Result<String> {
        unsafe { name(get!(OpAttr_GetName(self.0))) }
    }

    pub fn kind(self) -> Result<OrtOpAttrType> {
        use OrtOpAttrType::*;
        let known = [
            ORT_OP_ATTR_INT,
            ORT_OP_ATTR_INTS,
            ORT_OP_ATTR_FLOAT,
            ORT_OP_ATTR_FLOATS,
            ORT_OP_ATTR_STRING,
            ORT_OP_ATTR_STRINGS,
            ORT_OP_ATTR_GRAPH,
            ORT_OP_ATTR_TENSOR,
        ];
        let number = unsafe { get_number!(OpAttr_GetType(self.0)) }?;
        Ok(known.into_iter().find(|&kind| kind as i32 == number).unwrap_or(ORT_OP_ATTR_UNDEFINED))
    }

    /// `T` is the number type of `kind`, or a byte for text.
    pub fn items<T: Copy + Default>(self, kind: OrtOpAttrType) -> Result<Vec<T>> {
        let mut bytes = 0;
        // It tells the size by failing for lack of room.
        let _ = unsafe { call!(ReadOpAttr(self.0, kind, null_mut(), 0, &mut bytes)) };
        let mut items = vec![T::default(); bytes / size_of::<T>()];
        if !items.is_empty() {
            unsafe {
                call!(ReadOpAttr(
                    self.0,
                    kind,
                    items.as_mut_ptr().cast(),
                    size_of_val(&items[..]),
                    &mut bytes
                ))
            }?;
        }
        Ok(items)
    }

    pub fn tensor(self) -> Result<Owned<OrtValue>> {
        unsafe { own!(ReleaseValue, OpAttr_GetTensorAttributeAsOrtValue(self.0)) }
    }
}

#[derive(Clone, Copy)]
pub struct ValueInfo(*const OrtValueInfo);

impl ValueInfo {
    pub fn name(self) -> Result<String> {
        unsafe { name(get!(GetValueInfoName(self.0))) }
    }

    /// An initializer that a run may replace is none.
    pub fn is_constant(self) -> Result<bool> {
        unsafe { get!(ValueInfo_IsConstantInitializer(self.0)) }
    }

    pub fn is_from_outer_scope(self) -> Result<bool> {
        unsafe { get!(ValueInfo_IsFromOuterScope(self.0)) }
    }

    /// An initializer's elements, on the host.
    pub fn constant(self) -> Result<OrtTensor> {
        match unsafe { get!(ValueInfo_GetInitializerValue(self.0)) }? {
            value if value.is_null() => Err(Failure::unsupported("a constant has no value")),
            value => Ok(OrtTensor(value)),
        }
    }

    /// An initializer's file, offset and length, if it is external data.
    pub fn external(self) -> Result<Option<(PathBuf, i64, usize)>> {
        unsafe {
            let info =
                own!(ReleaseExternalInitializerInfo, ValueInfo_GetExternalInitializerInfo(self.0))?;
            Ok((!info.0.is_null()).then(|| {
                let path = ffi::path(ort!(ExternalInitializerInfo_GetFilePath(info.0)));
                (
                    path,
                    ort!(ExternalInitializerInfo_GetFileOffset(info.0)),
                    ort!(ExternalInitializerInfo_GetByteSize(info.0)),
                )
            }))
        }
    }

    /// It is an error unless the value is known to be a tensor.
    pub fn tensor_type(self) -> Result<proto::TensorType> {
        unsafe {
            let kind = get!(GetValueInfoTypeInfo(self.0)).unwrap_or(null());
            if kind.is_null()
                || get_number!(GetOnnxTypeFromTypeInfo(kind))? != ONNXType::ONNX_TYPE_TENSOR as i32
            {
                return Err(Failure::unsupported(format!(
                    "the value {:?}: it is no tensor",
                    self.name()?
                )));
            }
            let info = get!(CastTypeInfoToTensorInfo(kind))?;
            let (element, sizes) = type_and_dims(info)?;
            let mut names = vec![null(); sizes.len()];
            call!(GetSymbolicDimensions(info, names.as_mut_ptr(), names.len()))?;
            let dim = |(&size, name): (&i64, _)| proto::Dim {
                size: (size >= 0).then_some(size),
                name: Some(ffi::text(name).into_owned())
                    .filter(|name| size < 0 && !name.is_empty()),
            };
            // Version 23 cannot tell a scalar from a tensor of unknown rank.
            let has_shape = !sizes.is_empty()
                || (runtime::is_at_least(24, 0) && ort!(TensorTypeAndShape_HasShape(info)));
            let shape = has_shape
                .then(|| proto::Shape { dims: sizes.iter().zip(names).map(dim).collect() });
            Ok(proto::TensorType { element, shape })
        }
    }
}
