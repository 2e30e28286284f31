//! Comparison with another implementation's results. minilm.json holds ONNX Runtime's.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;

#[derive(Deserialize)]
struct Case {
    text: String,
    ids: Vec<u32>,
    embedding: Vec<f64>,
}

/// At least one sentence, each with the token ids and the embedding that it should have.
pub struct Reference(Vec<Case>);

impl Reference {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let cases: Vec<Case> = serde_json::from_slice(&fs::read(path)?)?;
            ensure!(!cases.is_empty(), "it has no sentences");
            Ok(Self(cases))
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn sentences(&self) -> Vec<String> {
        self.0.iter().map(|case| case.text.clone()).collect()
    }

    pub fn check_ids(&self, sentences: &[Vec<u32>]) -> Result<()> {
        for (Case { text, ids: expected, .. }, ids) in self.0.iter().zip(sentences) {
            ensure!(ids == expected, "{text:?} has the token ids {ids:?}, not {expected:?}");
        }
        Ok(())
    }

    /// The lowest cosine between a row of `embeddings` and its reference.
    pub fn worst_cosine(&self, embeddings: &[f32]) -> Result<f64> {
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let embeddings: Vec<f64> = embeddings.iter().copied().map(f64::from).collect();
        let size = embeddings.len() / self.0.len();
        let mut worst = f64::INFINITY;
        for (Case { text, embedding, .. }, row) in self.0.iter().zip(embeddings.chunks(size)) {
            let given = embedding.len();
            ensure!(given == size, "the reference for {text:?} has {given} values, not {size}");
            let cosine = dot(row, embedding) / (dot(row, row) * dot(embedding, embedding)).sqrt();
            // `min` would skip a NaN.
            ensure!(cosine.is_finite(), "the reference for {text:?} has no direction");
            worst = worst.min(cosine);
        }
        Ok(worst)
    }
}
