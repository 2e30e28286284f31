//! A driver that has no memory left.

use super::fixtures::isolated;
use crate::vk::faults::Site;
use crate::{Buffer, Context, ContextConfig, Error, Format, Image, PinnedBuffer, Result};

/// Leaves a block in the cache that recorded work still uses, and fails the next allocations.
fn fill_heap(context: &Context, failures: u32) {
    drop(Buffer::<u8>::zeros(context, 1 << 20).unwrap());
    assert_eq!(context.memory_stats().cached, 1 << 20);
    context.core().device.faults.inject(Site::Allocate, failures);
}

#[test]
fn the_cache_is_released_and_the_allocation_tried_once_more() {
    let context = isolated(ContextConfig::default());
    let allocations: [fn(&Context) -> Result<()>; 3] = [
        |context| Buffer::<u8>::empty(context, 4096).map(drop),
        |context| PinnedBuffer::<u8>::zeros(context, 4096).map(drop),
        |context| Image::new(context, [32, 32], Format::R32Uint).map(drop),
    ];
    for allocate in allocations {
        fill_heap(&context, 2);
        let error = allocate(&context).unwrap_err();
        assert!(
            matches!(error, Error::OutOfMemory { requested: 4096, in_use: 0, .. }),
            "{error:?}"
        );
        assert_eq!(context.memory_stats().cached, 0);

        fill_heap(&context, 1);
        allocate(&context).unwrap();
        assert!(context.memory_stats().cached <= 4096);
        context.release_cache().unwrap();
    }
    assert_eq!(Buffer::from_slice(&context, &[5u32]).unwrap().to_vec().unwrap(), [5]);
}

#[test]
fn a_small_upload_survives_a_heap_that_the_cache_fills() {
    let context = isolated(ContextConfig::default());
    let items = Buffer::<u32>::empty(&context, 1).unwrap();
    fill_heap(&context, 1);
    items.write(&[5]).unwrap();
    assert_eq!(items.to_vec().unwrap(), [5]);
}

#[test]
fn a_small_upload_to_a_full_heap_is_a_typed_error() {
    let context = isolated(ContextConfig::default());
    let items = Buffer::<u32>::zeros(&context, 1).unwrap();
    fill_heap(&context, u32::MAX);
    let result = items.write(&[5]);
    context.core().device.faults.inject(Site::Allocate, 0);
    assert_eq!(items.to_vec().unwrap(), [0]);
    assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{result:?}");
}
