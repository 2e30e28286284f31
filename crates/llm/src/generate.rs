//! Continues prompts until each ends.

use std::time::{Duration, Instant};

use vkiln::Sampling;

use crate::{Error, Result, Session};

/// The options of [`Session::generate`]. By default it is greedy, and goes on to a stop token or the context's end.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct GenerateOptions {
    sampling: Sampling,
    max_tokens: Option<usize>,
}

impl GenerateOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How each token is picked.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// The most tokens to add to each prompt.
    pub fn max_tokens(self, max_tokens: impl Into<Option<usize>>) -> Self {
        Self { max_tokens: max_tokens.into(), ..self }
    }
}

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The model picked a stop token.
    Token,
    /// It has as many tokens as were asked for.
    Limit,
    /// The model's context is full.
    Context,
    /// The callback said so.
    Caller,
}

/// What became of one prompt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generated {
    /// The new tokens, without a stop token.
    pub tokens: Vec<u32>,
    /// Why there are no more.
    pub stop: Stop,
    /// The prompt's tokens that were not in the cache yet.
    pub prefilled: usize,
    /// The time from the start of those to the first new token.
    pub prefill_time: Duration,
    /// The decoding steps that it took part in.
    pub steps: usize,
    /// Their time.
    pub decode_time: Duration,
}

impl Session<'_> {
    /// Continues a prompt in each of the first sequences, all in one batch, until each picks one of the `stops`.
    ///
    /// As far as a prompt begins as its sequence does, the cache is kept. `visit` gets each new token with its
    /// prompt's index, and returns whether that one is to go on.
    pub fn generate(
        &mut self,
        prompts: &[&[u32]],
        stops: &[u32],
        options: GenerateOptions,
        mut visit: impl FnMut(usize, u32) -> bool,
    ) -> Result<Vec<Generated>> {
        let GenerateOptions { sampling, max_tokens } = options;
        sampling.check()?;
        for (sequence, prompt) in prompts.iter().enumerate() {
            self.check(sequence, 0, prompt)?;
            if prompt.is_empty() {
                return Err(Error::InvalidArgument(
                    "a prompt is empty, so there is no token to go on from".into(),
                ));
            }
        }
        let (limit, context_len) =
            (max_tokens.unwrap_or(usize::MAX), self.model().config().context_len);
        // Returns the token, if its sequence goes on from it.
        let mut accept = |sequence: usize, token: u32, result: &mut Generated| {
            let stop = if limit == 0 {
                Some(Stop::Limit)
            } else if stops.contains(&token) {
                Some(Stop::Token)
            } else {
                result.tokens.push(token);
                let (count, goes_on) = (result.tokens.len(), visit(sequence, token));
                let reasons = [
                    (!goes_on, Stop::Caller),
                    (count == limit, Stop::Limit),
                    (prompts[sequence].len() + count > context_len, Stop::Context),
                ];
                reasons.into_iter().find_map(|(holds, stop)| holds.then_some(stop))
            };
            result.stop = stop.unwrap_or(result.stop);
            stop.is_none().then_some(token)
        };

        let (mut results, mut next) = (Vec::new(), vec![None; self.sequences().len()]);
        for (sequence, prompt) in prompts.iter().enumerate() {
            // The last token is always read, for its logits.
            let kept = self.sequences()[sequence]
                .iter()
                .zip(&prompt[..prompt.len() - 1])
                .take_while(|(a, b)| a == b)
                .count();
            let start = Instant::now();
            self.truncate(sequence, kept)?;
            let logits = self.prefill(sequence, &prompt[kept..])?;
            let (token, prefill_time) = (self.sample(&logits, sampling)?, start.elapsed());
            let prefilled = prompt.len() - kept;
            results.push(Generated {
                tokens: Vec::new(),
                stop: Stop::Limit,
                prefilled,
                prefill_time,
                steps: 0,
                decode_time: Duration::ZERO,
            });
            next[sequence] = accept(sequence, token, &mut results[sequence]);
        }
        while next.iter().any(Option::is_some) {
            let start = Instant::now();
            let (picked, time) = (self.decode(&next, sampling)?, start.elapsed());
            for (sequence, token) in picked
                .into_iter()
                .enumerate()
                .filter_map(|(sequence, token)| Some((sequence, token?)))
            {
                let result = &mut results[sequence];
                (result.steps, result.decode_time) = (result.steps + 1, result.decode_time + time);
                next[sequence] = accept(sequence, token, result);
            }
        }
        Ok(results)
    }
}
