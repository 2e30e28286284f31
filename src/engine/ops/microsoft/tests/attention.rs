//! The three attentions.

use super::{Attributes, at, int32, run, sketch, tabulate};
use crate::engine::array::Array;
use crate::engine::model::Attribute::{Float, Int};
use crate::engine::testing::{self, Sketch, assert_close, noise};
use crate::engine::{Dim, Engine, ExecutionContext, Inputs};
use crate::tensor::DType::{F32, I32};

const HEAD_DIM: usize = 4;

/// Attention with a scale of 1, on `[batch, tokens, heads · HEAD_DIM]`. `score` is given a dot
/// product, with its sequence, query and key.
fn reference([q, k, v]: [&Array; 3], score: impl Fn(f64, [usize; 3]) -> f64) -> Array {
    let group = q.shape()[2] / k.shape()[2];
    tabulate([q.shape()[0], q.shape()[1], q.shape()[2]], |[n, i, c]| {
        let [own, shared] = [c / HEAD_DIM, c / HEAD_DIM / group].map(|head| head * HEAD_DIM);
        let weights = Vec::from_iter((0..k.shape()[1]).map(|j| {
            let dot = (0..HEAD_DIM).map(|d| at(q, &[n, i, own + d]) * at(k, &[n, j, shared + d]));
            score(dot.sum(), [n, i, j]).exp()
        }));
        let term = |(j, weight)| weight * at(v, &[n, j, shared + c % HEAD_DIM]);
        weights.iter().enumerate().map(term).sum::<f64>() / weights.iter().sum::<f64>()
    })
}

fn hide_unless(visible: bool, score: f64) -> f64 {
    if visible { score } else { f64::NEG_INFINITY }
}

/// `count` tokens of each sequence, from its own start.
fn tokens(x: &Array, starts: [usize; 2], count: usize) -> Array {
    tabulate([2, count, x.shape()[2]], |[n, t, c]| at(x, &[n, starts[n] + t, c]))
}

/// A KV cache with each sequence's first tokens, and NaN behind them.
fn cache(x: &Array, lengths: [usize; 2], capacity: usize) -> Array {
    tabulate([2, x.shape()[2] / HEAD_DIM, capacity, HEAD_DIM], |[n, head, t, d]| {
        if t < lengths[n] { at(x, &[n, t, head * HEAD_DIM + d]) } else { f64::NAN }
    })
}

#[test]
fn every_form_of_padding_mask_hides_its_keys() {
    let x = noise(&[2, 3, 8], 1);
    let weights = tabulate([8, 24], |[row, column]| f64::from(row == column % 8));
    let flags = [1, 1, 0, 1, 0, 0];
    let masks = [
        (int32(&[2], &[2, 1]), [0..2, 0..1]),
        (int32(&[4], &[3, 2, 1, 1]), [1..3, 1..2]),
        (int32(&[8], &[2, 1, 0, 3, 6, 0, 3, 6]), [0..2, 0..1]),
        (int32(&[2, 3], &flags), [0..2, 0..1]),
        (int32(&[2, 1, 3], &flags), [0..2, 0..1]),
    ];
    let attributes = [("num_heads", Int(2)), ("scale", Float(1.0))];
    for (mask, visible) in masks {
        let found =
            run("Attention", &[Some(&x), Some(&weights), None, Some(&mask)], &attributes, 1);
        let expected =
            reference([&x; 3], |dot, [n, _, j]| hide_unless(visible[n].contains(&j), dot));
        assert_close(&found.unwrap()[0], &expected, 1e-5);
    }
}

#[test]
fn causal_attention_continues_behind_its_cache() {
    let [q, k, v] = [1, 2, 3].map(|seed| noise(&[2, 5, 8], seed));
    let expected = reference([&q, &k, &v], |dot, [_, i, j]| hide_unless(j <= i, dot));
    let new = [&q, &k, &v].map(|x| tokens(x, [3, 3], 2));
    let past = [&k, &v].map(|x| cache(x, [3, 3], 3));
    let inputs = [&new.each_ref().map(Some)[..], &[None; 3], &past.each_ref().map(Some)].concat();
    let attributes = [("num_heads", Int(2)), ("scale", Float(1.0)), ("unidirectional", Int(1))];
    let found = run("MultiHeadAttention", &inputs, &attributes, 3).unwrap();
    assert_close(&found[0], &tokens(&expected, [3, 3], 2), 1e-5);
    assert_eq!(found[1..], [cache(&k, [5, 5], 5), cache(&v, [5, 5], 5)]);
}

#[test]
fn packed_inputs_interleave_their_parts_by_head() {
    let parts = [1, 2, 3].map(|seed| noise(&[2, 3, 8], seed));
    let packed = |first: usize| {
        let shape = [2, 3, 2, 3 - first, HEAD_DIM];
        tabulate(shape, |[n, t, head, i, d]| at(&parts[first + i], &[n, t, head * HEAD_DIM + d]))
    };
    let attributes = [("num_heads", Int(2)), ("scale", Float(1.0))];
    for inputs in [&[Some(&packed(0))][..], &[Some(&parts[0]), Some(&packed(1))]] {
        let found = run("MultiHeadAttention", inputs, &attributes, 1).unwrap();
        assert_close(&found[0], &reference(parts.each_ref(), |dot, _| dot), 1e-5);
    }
}

/// Takes a right-padded prompt and then single tokens through a plan of one `GroupQueryAttention`.
/// Each token has to get what attention over the whole sequence gives it.
fn decode(capacity: usize, f16: bool, extra: Attributes, score: fn(f64, [usize; 3]) -> f64) {
    let [q, k, v] = [(16, 1), (8, 2), (8, 3)].map(|(width, seed)| noise(&[2, 7, width], seed));
    let expected = reference([&q, &k, &v], |dot, i| hide_unless(i[2] <= i[1], score(dot, i)));
    let mut past = [&k, &v].map(|x| cache(x, [0, 0], capacity)).to_vec();
    let lengths = [int32(&[2], &[0, 0]), int32(&[], &[0])];
    let ports = [&q, &k, &v, &past[0], &past[1], &lengths[0], &lengths[1]].map(Some);
    let common = [("num_heads", Int(4)), ("kv_num_heads", Int(2)), ("scale", Float(1.0))];
    let (s, outputs) = sketch("GroupQueryAttention", &ports, &[&common, extra].concat(), 3);
    let plan = s.build(&outputs, f16).unwrap().to_bytes().unwrap();
    let engine = Engine::builder().load_bytes(&plan).unwrap();

    let mut starts = [0, 0];
    for counts in [[4, 2], [1, 1], [1, 1], [1, 1]] {
        let ends = [0, 1].map(|n| starts[n] + counts[n]);
        let new = [&q, &k, &v].map(|x| tokens(x, starts, counts[0]));
        let lengths = [int32(&[2], &ends.map(|end| end as i64 - 1)), int32(&[], &[ends[0] as i64])];
        past = testing::run(&engine, &[&new[..], &past, &lengths].concat()).unwrap();
        let (found, wanted) = (past.remove(0), tokens(&expected, starts, counts[0]));
        let [found, wanted] = [found, wanted].map(|x| {
            tabulate([2, counts[0], 16], |i| if i[1] < counts[i[0]] { at(&x, &i) } else { 0.0 })
        });
        assert_close(&found, &wanted, if f16 { 3e-3 } else { 1e-5 });
        assert_eq!(past[0].shape()[2], if capacity == 0 { ends[0] } else { capacity });
        starts = ends;
    }
}

#[test]
fn a_padded_batch_decodes_with_a_growing_cache() {
    decode(0, false, &[], |dot, _| dot);
    decode(0, true, &[], |dot, _| dot);
}

#[test]
fn what_a_preallocated_cache_holds_past_its_length_does_not_matter() {
    decode(9, false, &[], |dot, _| dot);
    decode(9, false, &[("softcap", Float(0.5))], |dot, _| (dot / 0.5).tanh() * 0.5);
}

#[test]
fn a_window_slides_over_a_whole_cache_and_over_one_that_evicts() {
    let near = |dot, [_, i, j]: [usize; 3]| hide_unless(j + 2 > i, dot);
    decode(0, false, &[("local_window_size", Int(2))], near);
    for capacity in [2, 3] {
        let attributes = [("local_window_size", Int(2)), ("sliding_window_cache", Int(1))];
        decode(capacity, false, &attributes, near);
    }
}

#[test]
fn gqa_unpacks_norms_and_turns_as_separate_nodes_would() {
    let mut s = Sketch::new(23);
    let (packed, last_keys, total) = (s.input(F32, 3), s.input(I32, 1), s.input(I32, 0));
    let [cos, sin] = [1, 2].map(|seed| s.constant(noise(&[9, 1], seed)));
    let (past, gamma) = (s.constant(noise(&[1, 1, 2, 4], 3)), s.constant(noise(&[4], 4)));
    let positions = s.constant(int32(&[1, 3], &[2, 3, 4]));
    let parts = s.nodes("Split", &[Some(packed)], &[("axis", Int(2))], 3);
    let [q, k] = [parts[0], parts[1]].map(|x| {
        let x = s.node("RMSNormalization", &[x, gamma], &[("epsilon", Float(1e-6))]);
        let attributes = [("num_heads", Int(1)), ("rotary_embedding_dim", Int(2))];
        s.node("RotaryEmbedding", &[x, cos, sin, positions], &attributes)
    });
    let heads = [("q_num_heads", Int(1)), ("kv_num_heads", Int(1)), ("is_causal", Int(1))];
    let inputs = [Some(q), Some(k), Some(parts[2]), None, Some(past), Some(past)];
    let mut outputs = s.nodes("Attention", &inputs, &heads, 3);

    s.opset = 1;
    // Tables that are inputs have no known width.
    for [cos, sin] in [[cos, sin], [(); 2].map(|()| s.input(F32, 2))] {
        let cache = [past, past, last_keys, total, cos, sin].map(Some);
        let inputs =
            [&[Some(packed), None, None][..], &cache, &[None; 5], &[Some(gamma); 2]].concat();
        let attributes = [("num_heads", Int(1)), ("kv_num_heads", Int(1)), ("do_rotary", Int(1))];
        outputs.extend(s.nodes("com.microsoft.GroupQueryAttention", &inputs, &attributes, 3));
    }
    let tables = [1, 2].map(|seed| noise(&[9, 1], seed));
    let inputs = [&[noise(&[1, 3, 12], 5), int32(&[1], &[4]), int32(&[], &[5])][..], &tables];
    let found = s.run(&outputs, &inputs.concat()).unwrap();
    (3..9).for_each(|output| assert_close(&found[output], &found[output % 3], 1e-5));
}

#[test]
fn a_cache_that_is_a_state_is_written_in_place_unless_something_else_reads_it() {
    let x = noise(&[2, 5, 4], 1);
    // Rounding what is not filled would overflow.
    let junk = |capacity| tabulate([2, 1, capacity, HEAD_DIM], |_| 1e30);
    let heads = [("num_heads", Int(1)), ("kv_num_heads", Int(1))];
    for (capacity, is_read) in [(0, false), (8, false), (8, true)] {
        let (past, lengths) = (junk(capacity), [int32(&[2], &[0, 0]), int32(&[], &[0])]);
        let ports = [&x, &x, &x, &past, &past, &lengths[0], &lengths[1]].map(Some);
        let (mut s, mut outputs) = sketch("GroupQueryAttention", &ports, &heads, 3);
        let old_keys = s.model.graph.inputs[3];
        outputs.extend(is_read.then(|| s.node("Neg", &[old_keys], &[])));
        let engine = s.build(&outputs, true).unwrap();
        let (context, mut execution) = (engine.context(), ExecutionContext::new(&engine));
        let (input, output) =
            (|i: usize| engine.inputs()[i].name(), |i: usize| engine.outputs()[i].name());
        let mut inputs = Inputs::new();
        (0..2).for_each(|i| {
            _ = inputs.state(input(3 + i), past.upload(context).unwrap(), output(1 + i))
        });

        let mut addresses = Vec::new();
        for (starts, count, ends) in [([0, 0], 5, [5, 2]), ([4, 2], 1, [6, 3])] {
            let new = tokens(&x, starts, count).upload(context).unwrap();
            (0..3).for_each(|i| _ = inputs.tensor(input(i), &new));
            inputs.host(input(5), &ends.map(|end: i32| end - 1), [2]).unwrap();
            inputs.host(input(6), &ends[..1], []).unwrap();
            let before = Array::download(inputs.get(input(3)).unwrap()).unwrap();
            let results = execution.run(&context.current_stream(), &mut inputs).unwrap();
            assert!(results[output(0)].to_vec::<f32>().unwrap().iter().all(|y| y.abs() <= 1.0));
            if is_read {
                let negated = Array::download(&results[output(3)]).unwrap();
                assert!(negated.floats().map(|y| -y).eq(before.floats()));
            }
            addresses.push(results[output(1)].span().address());
        }
        assert_eq!(addresses[0] == addresses[1], !is_read);
        let keys = Array::download(inputs.get(input(3)).unwrap()).unwrap();
        assert_eq!(
            [at(&keys, &[0, 0, 5, 0]), at(&keys, &[1, 0, 2, 0])],
            [at(&x, &[0, 4, 0]), at(&x, &[1, 2, 0])]
        );
    }
}

#[test]
fn an_open_head_dim_of_a_cache_follows_from_the_packed_input() {
    let (packed, past) = (noise(&[1, 1, 12], 1), noise(&[1, 1, 1, HEAD_DIM], 2));
    let lengths = [int32(&[1], &[1]), int32(&[], &[2])];
    let ports =
        [Some(&packed), None, None, Some(&past), Some(&past), Some(&lengths[0]), Some(&lengths[1])];
    let heads = [("num_heads", Int(1)), ("kv_num_heads", Int(1))];
    let (mut s, outputs) = sketch("GroupQueryAttention", &ports, &heads, 3);
    let first = s.model.graph.inputs[0];
    s.model[first].shape.as_mut().unwrap()[2] = Dim::Fixed(12);
    let shapes = s.build(&outputs, false).unwrap().input_shapes(&[]).unwrap();
    assert_eq!(shapes[1..3], [past.shape(); 2]);
}
