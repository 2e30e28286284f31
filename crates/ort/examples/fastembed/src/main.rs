//! Prints sentence embeddings, one to a line.
//!
//! `cargo run -- FOLDER`, which holds a download of Xenova/all-MiniLM-L6-v2.

use std::error::Error;
use std::path::PathBuf;

use fastembed::{Pooling, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel};

fn main() -> Result<(), Box<dyn Error>> {
    #[cfg(feature = "vkiln")]
    vkiln_ort::ort::set_api(vkiln_ort::api());

    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: embeddings FOLDER")?);
    let read = |name: &str| std::fs::read(folder.join(name));
    let tokenizer = TokenizerFiles {
        tokenizer_file: read("tokenizer.json")?,
        config_file: read("config.json")?,
        special_tokens_map_file: read("special_tokens_map.json")?,
        tokenizer_config_file: read("tokenizer_config.json")?,
    };
    let model = UserDefinedEmbeddingModel::new(read("onnx/model.onnx")?, tokenizer)
        .with_pooling(Pooling::Mean);
    let mut model = TextEmbedding::try_new_from_user_defined(model, Default::default())?;
    let sentences =
        ["A kiln fires clay.", "Pottery is baked in an oven, for many hours.", "Où est la gare ?"];
    for embedding in model.embed(sentences, Some(2))? {
        println!("{}", Vec::from_iter(embedding.iter().map(f32::to_string)).join(" "));
    }
    Ok(())
}
