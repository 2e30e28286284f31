//! A small random Llama, as a GGUF file that a test may change. Its tokens are bytes, and two special ones.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use vkiln::f16;

pub const WIDTH: usize = 32;
pub const HIDDEN: usize = 64;
pub const HEAD_DIM: usize = 8;
pub const LAYERS: usize = 2;
pub const END: u32 = 257;
pub const TEMPLATE: &str = "{% for m in messages %}<|start|>{{ m.role.upper() }}:{{ m['content'] }}{% endfor %}<|start|>ASSISTANT:";

#[derive(Clone)]
pub struct Tensor {
    /// Outermost first.
    pub shape: Vec<usize>,
    /// Exact in `f16`.
    pub values: Vec<f32>,
    /// GGUF's number. Any but that of F32 is written as F16.
    pub kind: u32,
}

#[derive(Clone)]
pub struct Tiny {
    /// Each value's type and bytes.
    pub metadata: BTreeMap<String, Vec<u8>>,
    pub tensors: BTreeMap<String, Tensor>,
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

/// The character that stands for each byte in a byte-level vocabulary.
pub fn byte_tokens() -> impl Iterator<Item = String> {
    let mut spare = 256..;
    let is_printable = |byte: u32| matches!(byte, 33..=126 | 161..=172 | 174..);
    (0..256)
        .filter_map(move |byte| {
            char::from_u32(if is_printable(byte) { byte } else { spare.next()? })
        })
        .map(String::from)
}

impl Tiny {
    pub fn new(context_len: u32) -> Self {
        let mut model = Self { metadata: BTreeMap::new(), tensors: BTreeMap::new() };
        model.text("general.architecture", "llama").text("tokenizer.chat_template", TEMPLATE);
        model
            .text("tokenizer.ggml.model", "gpt2")
            .text("tokenizer.ggml.pre", "gpt-2")
            .number("tokenizer.ggml.eos_token_id", END);
        let sizes = [
            ("context_length", context_len as usize),
            ("embedding_length", WIDTH),
            ("feed_forward_length", HIDDEN),
            ("block_count", LAYERS),
            ("attention.head_count", WIDTH / HEAD_DIM),
            ("attention.head_count_kv", 2),
        ];
        sizes
            .into_iter()
            .for_each(|(key, size)| _ = model.number(&format!("llama.{key}"), size as u32));
        model.set("llama.attention.layer_norm_rms_epsilon", 6, &1e-5f32.to_le_bytes());
        let tokens = byte_tokens().chain(["<|start|>", "<|end|>"].map(String::from));
        model.array("tokenizer.ggml.tokens", 8, tokens.map(|token| text(&token)).collect());
        model.array(
            "tokenizer.ggml.token_type",
            0,
            (0..=END).map(|id| vec![if id < 256 { 1 } else { 3 }]).collect(),
        );
        model.array("tokenizer.ggml.merges", 8, Vec::new());

        let parts: [(&str, &[usize]); 9] = [
            ("attn_norm", &[WIDTH]),
            ("ffn_norm", &[WIDTH]),
            ("attn_q", &[WIDTH, WIDTH]),
            ("attn_k", &[2 * HEAD_DIM, WIDTH]),
            ("attn_v", &[2 * HEAD_DIM, WIDTH]),
            ("attn_output", &[WIDTH, WIDTH]),
            ("ffn_gate", &[HIDDEN, WIDTH]),
            ("ffn_up", &[HIDDEN, WIDTH]),
            ("ffn_down", &[WIDTH, HIDDEN]),
        ];
        for (layer, (part, shape)) in (0..LAYERS).flat_map(|layer| parts.map(|part| (layer, part)))
        {
            model.tensor(&format!("blk.{layer}.{part}.weight"), shape);
        }
        model
            .tensor("token_embd.weight", &[END as usize + 1, WIDTH])
            .tensor("output_norm.weight", &[WIDTH]);
        model.tensor("output.weight", &[END as usize + 1, WIDTH]);
        model
    }

    fn set(&mut self, key: &str, kind: u32, bytes: &[u8]) -> &mut Self {
        self.metadata.insert(key.into(), [&kind.to_le_bytes(), bytes].concat());
        self
    }

    pub fn number(&mut self, key: &str, value: u32) -> &mut Self {
        self.set(key, 4, &value.to_le_bytes())
    }

    pub fn text(&mut self, key: &str, value: &str) -> &mut Self {
        self.set(key, 8, &text(value))
    }

    fn array(&mut self, key: &str, kind: u32, items: Vec<Vec<u8>>) {
        self.set(
            key,
            9,
            &[&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes(), &items.concat()]
                .concat(),
        );
    }

    pub fn tensor(&mut self, name: &str, shape: &[usize]) -> &mut Self {
        let (mut random, middle) =
            (fastrand::Rng::with_seed(self.tensors.len() as u64), f32::from(shape.len() == 1));
        let values = (0..shape.iter().product())
            .map(|_| f16::from_f32(middle + 0.6 * (random.f32() - 0.5)).to_f32())
            .collect();
        self.tensors.insert(
            name.into(),
            Tensor { shape: shape.into(), values, kind: (shape.len() == 2).into() },
        );
        self
    }

    /// The header, and the data.
    pub fn bytes(&self) -> [Vec<u8>; 2] {
        let counts =
            [self.tensors.len(), self.metadata.len()].map(|count| (count as u64).to_le_bytes());
        let (mut header, mut data) =
            ([&b"GGUF\x03\0\0\0"[..], counts.as_flattened()].concat(), Vec::new());
        self.metadata.iter().for_each(|(key, value)| header.extend(text(key).iter().chain(value)));
        for (name, Tensor { shape, values, kind }) in &self.tensors {
            header.extend(text(name).into_iter().chain((shape.len() as u32).to_le_bytes()));
            header.extend(shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
            header.extend(kind.to_le_bytes().into_iter().chain((data.len() as u64).to_le_bytes()));
            for &value in values {
                data.extend(if *kind == 0 {
                    value.to_le_bytes().to_vec()
                } else {
                    f16::from_f32(value).to_le_bytes().to_vec()
                });
            }
            data.resize(data.len().next_multiple_of(32), 0);
        }
        header.resize(header.len().next_multiple_of(32), 0);
        [header, data]
    }

    pub fn save(&self, folder: &Path, name: &str) -> PathBuf {
        std::fs::write(folder.join(name), self.bytes().concat()).unwrap();
        folder.join(name)
    }
}
