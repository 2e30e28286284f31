//! Profiling on a queue that has no timestamps.

use super::fixtures::{Increment, isolated};
use crate::{Buffer, ContextConfig};

#[test]
fn operations_are_counted_and_their_times_are_unavailable() {
    let (context, increment) = (isolated(ContextConfig::default()), Increment::named("step"));
    context.core().device.faults.hide_timestamps();
    let items = Buffer::zeros(&context, 1).unwrap();
    context.start_profiling().unwrap();
    (0..40).for_each(|_| increment.run(&items).unwrap());
    let profile = context.stop_profiling().unwrap();

    assert_eq!(items.to_vec().unwrap(), [40]);
    assert_eq!(context.core().queries.lock().capacity(), 0);
    assert_eq!((profile.entries().len(), profile.total_duration()), (40, None));
    assert!(profile.entries().iter().all(|e| e.start().is_none() && e.duration().is_none()));
    let table = profile.to_string();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, ["step", "40", "unavailable"]);
    let trace: serde_json::Value = serde_json::from_str(&profile.to_chrome_trace()).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().all(|event| event["ph"] == "M"));
}
