//! Safe code that would reach memory that is not its own if a check were missing.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use vkiln::*;

use crate::fixtures::{assert_invalid, assert_same, plain, private, skip};

fn guarded() -> Context {
    private(ContextConfig::default().guard_allocations(true).memory_limit(64 << 20))
}

/// A shape that is `[4]` when it is first asked for, and another from then on.
struct Fickle(Cell<bool>, [usize; 1]);

impl AsRef<[usize]> for Fickle {
    fn as_ref(&self) -> &[usize] {
        if self.0.replace(true) { &self.1 } else { &[4] }
    }
}

#[test]
fn the_shape_that_was_checked_is_the_one_that_is_used() {
    let context = guarded();
    let buffer = Buffer::from_slice(&context, &[1, 2, 3, 4]).unwrap();
    let one = Tensor::full(&context, [1], 1).unwrap();
    let whole = Tensor::from_buffer(&buffer, [2, 2]).unwrap();
    for later in [40, 1] {
        let shape = || Fickle(Cell::new(false), [later]);
        for tensor in [
            Tensor::from_buffer(&buffer, shape()),
            Tensor::from_slice(&context, &[1, 2, 3, 4], shape()),
            Tensor::from_bytes(&context, &[0; 16], shape(), DType::I32),
            Tensor::zeros(&context, shape(), DType::I32),
            whole.view(shape()),
            whole.reshape(shape()),
            whole.t().unwrap().reshape(shape()),
            one.broadcast_to(shape()),
        ] {
            let tensor = tensor.unwrap();
            tensor.add(1).unwrap();
            assert_eq!(tensor.shape(), [4]);
        }
    }
    context.check_guards().unwrap();
}

#[test]
fn a_graph_cannot_hold_a_pinned_copy_and_survives_odd_endings() {
    let context = plain();
    let mut host = PinnedBuffer::<u32>::zeros(&context, 8).unwrap();
    let device = Buffer::from_slice(&context, &[7u32; 8]).unwrap();
    assert_invalid(Graph::capture(&context, || host.download_from(&device)), "captured");
    assert_invalid(Graph::capture(&context, || host.upload_to(&device)), "captured");

    let (x, mut escaped) = (Tensor::from_buffer(&device, [8]).unwrap(), None);
    let abandoned = || {
        Graph::capture::<()>(&context, || {
            escaped = Some((x.add(1)?, Image::new(&context, [2, 2], Format::R32Uint)?));
            std::panic::resume_unwind(Box::new(()))
        })
    };
    catch_unwind(AssertUnwindSafe(abandoned)).unwrap_err();
    let (tensor, image) = escaped.unwrap();
    tensor.to_vec::<u32>().and(image.to_vec::<u32>()).unwrap();

    let (graph, ()) = Graph::capture(&context, || x.add_assign(1)).unwrap();
    graph.replay().unwrap();
    std::mem::forget(device.to_vec_async().unwrap());
    host.download_from(&device).unwrap();
    drop((context, graph, device, x, tensor, image));
    assert_same(host.as_slice().unwrap(), &[8; 8]);
}

#[test]
fn any_byte_is_a_valid_bool() {
    let context = guarded();
    let poisoned = Tensor::empty(&context, [3], DType::Bool).unwrap();
    let later = poisoned.to_vec_async::<bool>().unwrap().synchronize().unwrap();
    for flags in [poisoned.to_vec::<bool>().unwrap(), later] {
        assert_eq!(bytemuck::cast_slice::<_, u8>(&flags), [1; 3]);
    }
    context.check_guards().unwrap();
}

#[test]
fn a_source_may_change_between_the_passes_of_an_operator() {
    const LEN: usize = 5000;
    let context = guarded();
    let x = Tensor::zeros(&context, [LEN], DType::I64).unwrap();
    let other = Tensor::arange(&context, 0, LEN as i64, 1, DType::I64).unwrap();
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            for _ in 0..10 {
                x.nonzero().unwrap();
                x.top_k(3000, 0, SortOrder::Descending).unwrap();
                other.scatter(0, &x, &other, Combine::Replace).unwrap();
            }
        });
        while !reader.is_finished() {
            x.copy_from(&other).and(context.synchronize()).unwrap();
            x.fill(0).and(context.synchronize()).unwrap();
        }
    });
    context.check_guards().unwrap();
}

#[test]
fn extreme_options_are_refused_or_stay_within_bounds() {
    const MOST: usize = i32::MAX as usize;
    let context = guarded();
    let x = Tensor::full(&context, [1, 2, 3, 5], 1.0f32).unwrap();
    let weight = Tensor::full(&context, [2, 2, 2, 2], 1.0f32).unwrap();
    let depthwise = weight.slice(1, ..1).unwrap();
    let sizes = [0, 1, MOST / 2 - 8, MOST - 8, MOST, usize::MAX];
    for (a, b) in sizes.into_iter().flat_map(|a| sizes.map(|b| (a, b))) {
        for (before, after) in [(b, 0), (0, b), (b, b)] {
            for dilation in [1, b] {
                let conv = ConvOptions::new().stride(a).dilation(dilation);
                let conv = conv.uneven_padding(before, after);
                for (weight, conv) in [(&weight, conv.clone()), (&depthwise, conv.groups(2))] {
                    if let Ok(y) = x.conv(weight, &conv) {
                        let _ = y.conv_input_gradient(weight, x.shape(), &conv);
                        let _ = y.conv_weight_gradient(&x, weight.shape(), &conv);
                    }
                }
                let pool = PoolOptions::new(2).stride(a).dilation(dilation).ceil_mode(true);
                let pool = pool.uneven_padding(before, after);
                if let Ok((y, _)) = x.max_pool_with_indices(&pool) {
                    let wild = Tensor::full(&context, y.shape(), i32::MAX).unwrap();
                    let _ = y.max_pool_gradient(&wild, x.shape(), &pool);
                    let _ = y.avg_pool_gradient(x.shape(), &pool);
                }
            }
        }
        let _ = x.unfold(3, a, b).and_then(|windows| windows.sum(-1));
        let _ = x.slice_step(3, a.., b as isize).and_then(|view| view.duplicate());
        let _ = x.pad([(a as isize, (b as isize).wrapping_neg())], PadMode::Reflect);
        let _ = x.tile([1, 1, a, b]);
        let _ = x.resize(&ResizeOptions::to([a, b]).linear().antialias(true));
        let _ = Image::new(&context, [a, b], Format::Rgba32Float);
        context.check_guards().unwrap();
    }
    for far in [isize::MIN, -(MOST as isize), MOST as isize, isize::MAX] {
        x.triu(far).and(x.tril(far)).unwrap();
        let _ = x.attention(&x, &x, AttentionOptions::new().causal_offset(far));
    }
    for place in [f32::NAN, f32::INFINITY, f32::MIN] {
        let grid = Tensor::full(&context, [1, 2, 2, 2], place).unwrap();
        x.grid_sample(&grid, GridSampleOptions::new().cubic().reflect()).unwrap();
    }
    context.check_guards().unwrap();
}

#[test]
fn an_image_whose_padding_passes_the_largest_allocation_is_refused() {
    let context = plain();
    if !crate::common::is_software(&context) || context.limits().max_allocation > 1 << 31 {
        return skip("it relies on how lavapipe pads rows");
    }
    // 1.4 GiB of texels, in rows that are padded to 192 bytes.
    Image::new(&context, [129, 3000, 4096], Format::R8Unorm).unwrap_err();
    context.synchronize().unwrap();
}
