//! Writes ONNX for tests, well-formed or not. The command line's tests use this too.
#![allow(dead_code)]

pub const F32: i64 = 1;
pub const INT16: i64 = 5;
pub const I64: i64 = 7;
pub const BOOL: i64 = 9;
pub const DOUBLE: i64 = 11;
pub const UINT64: i64 = 13;

/// A protobuf message. Each method adds a field by its number in onnx.proto.
#[derive(Clone, Default)]
pub struct Proto(pub Vec<u8>);

impl AsRef<[u8]> for Proto {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Proto {
    pub fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn ints(self, field: u64, values: &[i64]) -> Self {
        values.iter().fold(self, |message, &value| message.int(field, value))
    }

    pub fn float(self, field: u64, value: f32) -> Self {
        let mut message = self.varint(field << 3 | 5);
        message.0.extend(value.to_le_bytes());
        message
    }

    /// Bytes, text or a message.
    pub fn with(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        message.0.extend(value.as_ref());
        message
    }

    pub fn all(self, field: u64, values: &[impl AsRef<[u8]>]) -> Self {
        values.iter().fold(self, |message, value| message.with(field, value))
    }

    /// Of a node.
    pub fn attribute(self, name: &str, value: Proto) -> Self {
        self.with(5, value.with(1, name))
    }

    /// Of a graph.
    pub fn initializer(self, tensor: Proto) -> Self {
        self.with(5, tensor)
    }
}

pub fn proto() -> Proto {
    Proto::default()
}

/// A tensor that has no elements yet.
pub fn tensor(name: &str, dtype: i64, dims: &[i64]) -> Proto {
    proto().ints(1, dims).int(2, dtype).with(8, name)
}

pub fn floats(name: &str, dims: &[i64], items: &[f32]) -> Proto {
    tensor(name, F32, dims).with(9, Vec::from_iter(items.iter().flat_map(|x| x.to_le_bytes())))
}

/// An input or an output. A size of −1 is the dynamic one called n.
pub fn port(name: &str, dtype: i64, dims: &[i64]) -> Proto {
    let dim = |&size: &i64| if size == -1 { proto().with(2, "n") } else { proto().int(1, size) };
    let shape = proto().all(1, &Vec::from_iter(dims.iter().map(dim)));
    named(name).with(2, proto().with(1, proto().int(1, dtype).with(2, shape)))
}

/// An output that declares no type.
pub fn named(name: &str) -> Proto {
    proto().with(1, name)
}

pub fn node(op: &str, inputs: &[&str], output: &str) -> Proto {
    proto().all(1, inputs).with(2, output).with(4, op)
}

pub fn graph(inputs: &[Proto], nodes: &[Proto], outputs: &[&str]) -> Proto {
    let outputs = Vec::from_iter(outputs.iter().copied().map(named));
    proto().all(1, nodes).all(11, inputs).all(12, &outputs)
}

pub fn opset(version: i64) -> Proto {
    proto().int(2, version)
}

pub fn model(graph: Proto) -> Proto {
    proto().int(1, 8).with(7, graph).with(8, opset(17))
}

/// An If whose branches each return the result of their one node, which has to be called `inner`.
pub fn branch(condition: &str, then: Proto, otherwise: Proto, output: &str) -> Proto {
    let body = |node| proto().with(6, graph(&[], &[node], &["inner"]));
    node("If", &[condition], output)
        .attribute("then_branch", body(then))
        .attribute("else_branch", body(otherwise))
}
