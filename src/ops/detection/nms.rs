//! Greedy non-maximum suppression, for all images and classes at once.
//!
//! Each list of sorted candidates is decided a chunk at a time. The whole device compares a chunk
//! with itself and with the boxes kept so far, and then one workgroup for each list goes through
//! the resulting bits. So scratch memory does not grow with the square of the boxes.

use crate::ops::{SortOrder, check_float, local_size};
use crate::runtime::{Grid, kernels};
use crate::tensor::DType::{F32, I32, U32};
use crate::tensor::Tensor;
use crate::{Error, Result};

const NAME: &str = "non_max_suppression";
/// The candidates, and the rivals, that one workgroup compares.
const TILE: usize = 128;
const MAX_CHUNK: usize = 1024;
/// Chunks shrink, down to a tile, to keep the bits of all lists within this.
const MAX_OVERLAP_BITS: usize = 32 << 23;
/// The multiply-adds that comparing two boxes is worth.
const PAIR_WORK: u64 = 16;

/// The options of [`Tensor::non_max_suppression`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct NmsOptions {
    iou_threshold: f32,
    score_threshold: Option<f32>,
    max_boxes: usize,
    centered: bool,
}

impl NmsOptions {
    /// A kept box suppresses those whose intersection over union with it is greater than
    /// `iou_threshold`, from 0 to 1. By default there is no limit on the score or the number of boxes.
    pub fn new(iou_threshold: f32) -> Self {
        Self { iou_threshold, score_threshold: None, max_boxes: usize::MAX, centered: false }
    }

    /// Keeps only boxes whose score is greater than this.
    pub fn score_threshold(self, threshold: impl Into<Option<f32>>) -> Self {
        Self { score_threshold: threshold.into(), ..self }
    }

    /// Keeps at most this many boxes for each class of each image.
    pub fn max_boxes(self, max_boxes: usize) -> Self {
        Self { max_boxes, ..self }
    }

    /// Whether a box is its centre and then its two sides, and not two opposite corners.
    pub fn centered(self, centered: bool) -> Self {
        Self { centered, ..self }
    }

    fn check(self) -> Result<()> {
        let reason = match self.iou_threshold {
            _ if self.score_threshold.is_some_and(f32::is_nan) => {
                "the score threshold is NaN".into()
            }
            0.0..=1.0 => return Ok(()),
            other => format!("the IoU threshold must be from 0 to 1, and is {other}"),
        };
        Err(Error::invalid(NAME, reason))
    }
}

/// The candidates in a chunk, which fill whole words of bits.
fn chunk_len(lists: usize, count: usize) -> usize {
    let fitting = (MAX_OVERLAP_BITS / lists).isqrt() / TILE * TILE;
    fitting.clamp(TILE, MAX_CHUNK).min(count.next_multiple_of(32))
}

/// Detection.
impl Tensor {
    /// Which of these boxes, `[images, boxes, 4]`, greedy non-maximum suppression keeps for each
    /// class of `scores`, `[images, classes, boxes]`.
    ///
    /// The result is `i32` of `[images, classes, max_boxes]`, or fewer if there are fewer boxes. Each
    /// row has the indices of the kept boxes from the best down, and then -1. So nothing waits for a
    /// count. Of equal scores the first wins, and a box whose score is NaN is never kept.
    ///
    /// ```
    /// use vkiln::{NmsOptions, Tensor};
    ///
    /// let context = vkiln::context()?;
    /// let corners = [[0.0f32, 0.0, 4.0, 4.0], [0.0, 1.0, 4.0, 4.0], [5.0, 5.0, 6.0, 6.0]];
    /// let boxes = Tensor::from_slice(&context, corners.as_flattened(), [1, 3, 4])?;
    /// let scores = Tensor::from_slice(&context, &[0.7f32, 0.9, 0.2], [1, 1, 3])?;
    /// let kept = boxes.non_max_suppression(&scores, NmsOptions::new(0.5))?;
    /// assert_eq!(kept.to_vec::<i32>()?, [1, 2, -1]);
    /// # Ok::<(), vkiln::Error>(())
    /// ```
    pub fn non_max_suppression(&self, scores: &Tensor, options: NmsOptions) -> Result<Tensor> {
        let context = self.context();
        check_float(NAME, self).and(check_float(NAME, scores)).and(options.check())?;
        context.check_same(scores.context(), NAME)?;
        let [images, classes, count] = match *scores.shape() {
            [images, classes, count] if self.shape() == [images, count, 4] => {
                [images, classes, count]
            }
            _ => {
                let reason = format!(
                    "it takes boxes [images, boxes, 4] and scores [images, classes, boxes], and \
                     got {:?} and {:?}",
                    self.shape(),
                    scores.shape()
                );
                return Err(Error::invalid(NAME, reason));
            }
        };
        let (lists, capacity) = (images * classes, options.max_boxes.min(count));
        let kept = Tensor::full_as(context, [images, classes, capacity], -1, I32)?;
        if kept.is_empty() {
            return Ok(kept);
        }
        let boxes = self.cast(F32)?.contiguous()?;
        let (scores, order) = scores.cast(F32)?.sort(-1, SortOrder::Descending)?;
        let (kept_counts, chunk) = (Tensor::zeros(context, [lists], U32)?, chunk_len(lists, count));
        let overlaps = Tensor::allocate(NAME, context, &[lists, chunk / 32, chunk], U32)?;
        let has_floor = options.score_threshold.is_some().into();
        let score_floor = options.score_threshold.unwrap_or(0.0);
        for start in (0..count).step_by(chunk) {
            let tiles = chunk.min(count - start).div_ceil(TILE);
            let rival_tiles = chunk.div_ceil(TILE) + start.min(capacity).div_ceil(TILE);
            let pairs = lists as u64 * (tiles * TILE) as u64 * (rival_tiles * TILE) as u64;
            let grid = Grid::of_workgroups(NAME, [tiles, rival_tiles, lists], TILE as u32);
            kernels::NmsOverlaps {
                boxes: boxes.input(),
                order: order.input(),
                kept: kept.input(),
                kept_counts: kept_counts.input(),
                scores: scores.output(),
                overlaps: overlaps.output(),
                count: count as u32,
                classes: classes as u32,
                capacity: capacity as u32,
                start: start as u32,
                chunk: chunk as u32,
                centered: options.centered.into(),
                has_floor,
                score_floor,
                iou_threshold: options.iou_threshold,
            }
            .launch(context, grid.with_work(pairs * PAIR_WORK))?;

            let grid = Grid::of_workgroups(NAME, [lists, 1, 1], local_size(context));
            kernels::NmsSelect {
                max_chunk: MAX_CHUNK as u32,
                scores: scores.input(),
                order: order.input(),
                overlaps: overlaps.input(),
                kept: kept.output(),
                kept_counts: kept_counts.output(),
                count: count as u32,
                capacity: capacity as u32,
                start: start as u32,
                chunk: chunk as u32,
                has_floor,
                score_floor,
            }
            .launch(context, grid.with_work(32 * overlaps.len() as u64))?;
        }
        Ok(kept)
    }
}
