//! The commands on language models.

pub mod bench;
pub mod generate;

use indicatif::ProgressBar;
use vkiln::{Context, DType, Quantization};
use vkiln_llm::{Checkpoint, LoadOptions, Model, Progress};

use crate::console;
use crate::failure::{Failure, Result};

#[derive(clap::Args, Default)]
pub struct Precision {
    /// Quantise the weights that are not yet, to so many bits
    #[arg(long, value_name = "BITS", value_parser = ["4", "8"])]
    quantize: Option<String>,
    /// Compute in bf16, for a model that overflows f16
    #[arg(long, conflicts_with = "fp32")]
    bf16: bool,
    /// Compute in f32
    #[arg(long)]
    fp32: bool,
}

impl From<vkiln_llm::Error> for Failure {
    fn from(error: vkiln_llm::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Shows the bytes that a download or the loading has come through, from the first report on.
fn bar(verb: &'static str) -> impl FnMut(Progress) {
    let mut bar: Option<ProgressBar> = None;
    move |Progress { name, done, total, .. }| {
        let bar = bar.get_or_insert_with(console::byte_progress);
        bar.set_length(total);
        bar.set_position(done);
        bar.set_message(format!("{verb} {}", console::escaped(name)));
    }
}

fn open(model: &std::path::Path) -> Result<Checkpoint> {
    Ok(Checkpoint::open(model, bar("downloading"))?)
}

fn load(checkpoint: &Checkpoint, context: &Context, precision: &Precision) -> Result<Model> {
    let dtype = match precision {
        Precision { bf16: true, .. } => DType::BF16,
        Precision { fp32: true, .. } => DType::F32,
        _ => DType::F16,
    };
    let quantization = precision.quantize.as_deref().map(|bits| match bits {
        "4" => Quantization::new(4, 32).symmetric(false),
        _ => Quantization::new(8, 32),
    });
    Ok(checkpoint.load(
        context,
        LoadOptions::new().dtype(dtype).quantize(quantization),
        bar("loading"),
    )?)
}
