//! Burn's traits for tensors, as tables with a line for each method.

mod activation;
mod boolean;
mod float;
mod int;
mod quantized;

/// Methods as `name(arguments) = body;`. An argument or a result without a type is a tensor.
macro_rules! methods {
    (@type) => { $crate::VkilnTensor };
    (@type $type:ty) => { $type };
    ($($name:ident($($argument:ident $(: $type:ty)?),*) $(-> $result:ty)? = $body:expr;)*) => {$(
        fn $name($($argument: methods!(@type $($type)?)),*) -> methods!(@type $($result)?) {
            $body
        }
    )*};
}

pub(crate) use methods;

/// What the tables' signatures name.
pub(crate) mod prelude {
    pub use burn_backend::tensor::IndexingUpdateOp;
    pub use burn_backend::{
        BoolDType, Distribution, Element, ExecutionError, FloatDType, IntDType, Scalar, Shape,
        Slice, TensorData, TensorMetadata,
    };
    pub use vkiln::Tensor;

    pub(crate) use super::methods;
    pub use crate::dtype::number;
    pub use crate::{Vkiln, VkilnDevice as Device, VkilnTensor as Value};

    pub type Data = Result<TensorData, ExecutionError>;
    pub type Pair = (Value, Value);
}
