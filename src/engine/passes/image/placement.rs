//! Finds the nodes that can write their results straight into a concatenation of channels.
//!
//! This is part of the schedule, and so of no plan. It needs the shapes and the precision.

use std::collections::HashMap;

use super::is_conv;
use crate::engine::model::{Model, Node, ValueId};
use crate::engine::ops::image::Place;
use crate::engine::shapes::Site;
use crate::ops::CHANNEL_RUN;

pub(crate) fn place(model: &mut Model) {
    let nodes = &model.graph.nodes;
    let mut producers = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        producers.extend(node.outputs.iter().flatten().map(|&id| (id, index)));
    }
    let finder = Finder { model, producers };
    let places = Vec::from_iter(nodes.iter().filter_map(|node| finder.places(node)).flatten());
    for (index, place) in places {
        model.graph.nodes[index].schedule.place.get_or_insert(place);
    }
}

struct Finder<'a> {
    model: &'a Model,
    /// The nodes of the main graph, by their outputs.
    producers: HashMap<ValueId, usize>,
}

impl Finder<'_> {
    fn channels(&self, id: ValueId) -> Option<usize> {
        self.model.shape(id).filter(|shape| (3..=5).contains(&shape.len()))?.get(1)?.fixed()
    }

    /// The nodes that make parts of `concat`, if it joins channels.
    fn places(&self, concat: &Node) -> Option<Vec<(usize, Place)>> {
        let site = Site { node: concat, model: self.model };
        let whole =
            concat.output(0).filter(|_| concat.op == "Concat" && site.axis(0) == Some(1))?;
        let channels = self.channels(whole).filter(|count| count.is_multiple_of(CHANNEL_RUN))?;
        // Runs of parts that are, in order, the channels of one value from its first on.
        let mut runs: Vec<(ValueId, usize, usize)> = Vec::new();
        let mut first = 0;
        for &part in &concat.inputs {
            let (part, len) = (part?, self.channels(part?)?);
            let (source, start) = self.slice_of(part).unwrap_or((part, 0));
            match runs.last_mut() {
                Some((last, begin, end))
                    if (*last, *end, start) == (source, first, first - *begin) =>
                {
                    *end += len
                }
                _ if start == 0 => runs.push((source, first, first + len)),
                _ => {}
            }
            first += len;
        }
        let place = |(source, first, end): (ValueId, usize, usize)| {
            let index = *self.producers.get(&source)?;
            let node = &self.model.graph.nodes[index];
            let fits = self.channels(source) == Some(end - first)
                && first.is_multiple_of(CHANNEL_RUN)
                && node.schedule.precision.result == concat.schedule.precision.result;
            (fits && self.takes_a_place(node)).then_some((index, Place { whole, channels, first }))
        };
        (concat.inputs.len() > 1).then(|| runs.into_iter().filter_map(place).collect())
    }

    /// Whether the node can write some channels of a channels-last image at no cost.
    fn takes_a_place(&self, node: &Node) -> bool {
        let is_laid_out = node.input(1).is_some_and(|weights| self.model[weights].channels_last);
        matches!(&*node.op, "Resize" | "Upsample")
            || (is_conv(node) && is_laid_out && matches!(node.int("group"), Ok(None | Some(1))))
    }

    /// The value of which `part` is some channels, and the first of those.
    fn slice_of(&self, part: ValueId) -> Option<(ValueId, usize)> {
        let node = &self.model.graph.nodes[*self.producers.get(&part)?];
        let (site, source) = (Site { node, model: self.model }, node.input(0)?);
        if node.op == "Split" && site.axis(0) == Some(1) {
            let before = node.outputs.iter().take_while(|&&id| id != Some(part));
            return Some((source, before.map(|&id| self.channels(id?)).sum::<Option<usize>>()?));
        }
        let rank = site.shape(0).filter(|_| node.op == "Slice")?.len();
        let is_dense = site.listed("steps", (10, 4))?.iter().all(|step| step.is(1));
        match &site.listed("starts", (10, 1))?[..] {
            [start] if is_dense && site.axes((10, 3), rank)?[..] == [1] => {
                Some((source, start.fixed()?))
            }
            _ => None,
        }
    }
}
