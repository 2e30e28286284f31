//! Trains a small network to read handwritten digits, with vkiln's operators alone.
//!
//! ```sh
//! cargo run --example digits
//! ```

mod data;
mod network;

use anyhow::{Result, ensure};
use fastrand::Rng;

use data::Digits;
use network::Network;

const SEED: u64 = 1;
const EPOCHS: usize = 20;
const BATCH: usize = 128;
const FIRST_RATE: f32 = 0.3;
const LEAST_ACCURACY: f32 = 0.95;

fn main() -> Result<()> {
    let context = vkiln::context()?;
    println!("device: {}", context.adapter().name());

    let mut rng = Rng::with_seed(SEED);
    let (train, test) = Digits::split(&context, &mut rng)?;
    let network = Network::new(&context, &mut rng)?;
    println!("training on {} digits, with {} held out", train.len(), test.len());

    context.start_profiling()?;
    for epoch in 1..=EPOCHS {
        // A rate that falls towards zero lets the weights settle.
        let rate = FIRST_RATE * (EPOCHS + 1 - epoch) as f32 / EPOCHS as f32;
        for batch in train.batches(BATCH, &mut rng)? {
            network.train(&batch, rate)?;
        }
        if epoch == 1 || epoch % 5 == 0 {
            println!("epoch {epoch:>2}: training loss {:.4}", network.loss(&train)?);
        }
    }
    let accuracy = network.accuracy(&test)?;
    println!("\n{}\n", context.stop_profiling()?);

    println!("test accuracy: {:.1}%", 100.0 * accuracy);
    ensure!(accuracy >= LEAST_ACCURACY, "the accuracy is below {}%", 100.0 * LEAST_ACCURACY);
    Ok(())
}
