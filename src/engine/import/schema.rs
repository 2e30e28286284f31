//! The numbers of the fields in ONNX's messages.

macro_rules! messages {
    ($($message:ident { $($field:ident = $number:literal),* })*) => {$(
        pub(super) mod $message {
            $(pub const $field: u64 = $number;)*
        }
    )*};
}

messages! {
    model { GRAPH = 7, OPSETS = 8, FUNCTIONS = 25 }
    opset { DOMAIN = 1, VERSION = 2 }
    graph {
        NODES = 1, INITIALIZERS = 5, INPUTS = 11, OUTPUTS = 12, VALUES = 13,
        SPARSE_INITIALIZERS = 15
    }
    node { INPUTS = 1, OUTPUTS = 2, NAME = 3, OP = 4, ATTRIBUTES = 5, DOMAIN = 7, OVERLOAD = 8 }
    function {
        NAME = 1, INPUTS = 4, OUTPUTS = 5, NODES = 7, OPSETS = 9, DOMAIN = 10, DEFAULTS = 11,
        OVERLOAD = 13
    }
    attribute {
        NAME = 1, FLOAT = 2, INT = 3, TEXT = 4, TENSOR = 5, GRAPH = 6, FLOATS = 7, INTS = 8,
        TEXTS = 9, TYPE = 20, REFERENCE = 21, SPARSE_TENSOR = 22
    }
    tensor {
        DIMS = 1, TYPE = 2, FLOATS = 4, INT32S = 5, INT64S = 7, NAME = 8, RAW = 9, DOUBLES = 10,
        UINT64S = 11, EXTERNAL = 13, LOCATION = 14
    }
    sparse { VALUES = 1, INDICES = 2, DIMS = 3 }
    entry { KEY = 1, VALUE = 2 }
    value { NAME = 1, TYPE = 2 }
    kind { TENSOR = 1, SEQUENCE = 4, MAP = 5, SPARSE_TENSOR = 8, OPTIONAL = 9 }
    tensor_kind { ELEMENT = 1, SHAPE = 2 }
    shape { DIMS = 1 }
    dim { SIZE = 1, NAME = 2 }
}
