//! The handwritten digits, by E. Alpaydin and C. Kaynak (CC BY 4.0; see README.md).

use anyhow::{Result, ensure};
use fastrand::Rng;
use vkiln::{Context, Tensor};

pub const PIXELS: usize = 64;
pub const CLASSES: usize = 10;
const BRIGHTEST: f32 = 16.0;
const CSV: &str = include_str!("digits.csv");

/// Labelled pictures on the device.
pub struct Digits {
    /// `[rows, PIXELS]`, from 0 to 1.
    pub pixels: Tensor,
    /// `[rows]`, as `i32`.
    pub labels: Tensor,
}

impl Digits {
    /// Shuffles the rows, and returns four fifths for training and the rest for testing.
    pub fn split(context: &Context, rng: &mut Rng) -> Result<(Self, Self)> {
        let mut lines: Vec<&str> = CSV.lines().collect();
        rng.shuffle(&mut lines);
        let (test, train) = lines.split_at(lines.len() / 5);
        Ok((Self::parse(context, train)?, Self::parse(context, test)?))
    }

    fn parse(context: &Context, lines: &[&str]) -> Result<Self> {
        let (mut pixels, mut labels) = (Vec::new(), Vec::new());
        for line in lines {
            let row = line.split(',').map(str::parse).collect::<Result<Vec<u8>, _>>()?;
            ensure!(row.len() == PIXELS + 1, "digits.csv has a line of {} values", row.len());
            pixels.extend(row[..PIXELS].iter().map(|&value| f32::from(value) / BRIGHTEST));
            labels.push(i32::from(row[PIXELS]));
        }
        Ok(Self {
            pixels: Tensor::from_slice(context, &pixels, [lines.len(), PIXELS])?,
            labels: Tensor::from_slice(context, &labels, [lines.len()])?,
        })
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    /// All rows in a new order, as views of at most `size` rows.
    pub fn batches(&self, size: usize, rng: &mut Rng) -> vkiln::Result<Vec<Self>> {
        let mut order: Vec<u32> = (0..self.len() as u32).collect();
        rng.shuffle(&mut order);
        let order = Tensor::from_slice(self.pixels.context(), &order, [self.len()])?;
        let (pixels, labels) = (self.pixels.gather(0, &order)?, self.labels.gather(0, &order)?);
        let batch = |start: usize| {
            let rows = start..self.len().min(start + size);
            Ok(Self { pixels: pixels.slice(0, rows.clone())?, labels: labels.slice(0, rows)? })
        };
        (0..self.len()).step_by(size).map(batch).collect()
    }
}
