//! Debug labels, which the validation layer keeps in one map for all threads.

use super::fixtures::own_device;
use crate::Result;
use crate::vk::{CommandPool, QueueKind, QueueLease};

#[test]
fn threads_may_destroy_labelled_command_buffers_while_others_record() -> Result<()> {
    let device = own_device();
    let family = QueueLease::new(&device, QueueKind::Compute).family();
    let churn = || {
        for _ in 0..500 {
            let mut pool = CommandPool::new(&device, family)?;
            for mut commands in pool.allocate(32)? {
                commands.begin()?;
                commands.begin_label("step");
                commands.end_label();
                commands.end()?;
            }
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(churn)).into_iter().try_for_each(|each| each.join().unwrap())
    })
}
