//! Timestamps that wrap, turned into times that do not.

use std::time::{Duration, Instant};

/// A queue's timestamp counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    /// Valid bits, from 1 to 64.
    pub bits: u32,
    /// Nanoseconds in a tick.
    pub period: f64,
}

impl Clock {
    fn ticks_between(self, start: u64, end: u64) -> u64 {
        end.wrapping_sub(start) & (u64::MAX >> (64 - self.bits))
    }

    /// The time between two timestamps that lie less than one wrap apart.
    pub fn between(self, start: u64, end: u64) -> Duration {
        Duration::from_nanos((self.ticks_between(start, end) as f64 * self.period).round() as u64)
    }

    /// Nanoseconds from `origin` to `point`, which may be negative or many wraps.
    ///
    /// Each is a timestamp and about when the host saw it; the host's times count the wraps.
    pub fn offset(self, origin: (u64, Instant), point: (u64, Instant)) -> f64 {
        let host = (point.1 - origin.1).as_secs_f64() - (origin.1 - point.1).as_secs_f64();
        let (ticks, wrap) = (i128::from(self.ticks_between(origin.0, point.0)), 1i128 << self.bits);
        let wraps = ((host * 1e9 / self.period - ticks as f64) / wrap as f64).round() as i128;
        (ticks + wraps * wrap) as f64 * self.period
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NARROW: Clock = Clock { bits: 36, period: 52.08 };
    const WRAP: u64 = 1 << 36;

    #[test]
    fn a_duration_is_right_across_the_wrap() {
        assert_eq!(NARROW.between(WRAP - 40, 60), Duration::from_nanos(5208));
        assert_eq!(Clock { bits: 64, period: 1.0 }.between(u64::MAX, 4), Duration::from_nanos(5));
    }

    #[test]
    fn an_offset_counts_whole_wraps_and_can_be_negative() {
        let now = Instant::now();
        let origin = (WRAP - 40, now);
        let two_wraps_later = now + Duration::from_secs_f64(2.0 * WRAP as f64 * 52.08e-9 + 3.0);
        assert_eq!(NARROW.offset(origin, (60, now)), 100.0 * 52.08);
        assert_eq!(NARROW.offset(origin, (60, two_wraps_later)), (2 * WRAP + 100) as f64 * 52.08);
        assert_eq!(NARROW.offset(origin, (WRAP - 50, now)), -10.0 * 52.08);
        assert_eq!(
            Clock { bits: 64, period: 1.0 }.offset((1 << 60, now), ((1 << 60) - 7, now)),
            -7.0
        );
    }
}
