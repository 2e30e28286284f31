//! Groups the supported nodes of a graph so that no path leaves a group and comes back.

/// What grouping needs to know of a node. Nodes are named by their places in a topological order.
#[derive(Clone, Debug, Default)]
pub struct Site {
    pub is_supported: bool,
    pub producers: Vec<usize>,
    pub consumers: Vec<usize>,
    /// Whether it reads anything but constants and other nodes' results.
    pub reads_input: bool,
}

/// The fewest groups there can be, in an order that they can run in. Each is a list of its connected parts.
pub fn group(sites: &[Site]) -> Vec<Vec<Vec<usize>>> {
    let stages = stages(sites);
    let (mut groups, mut seen) = (Vec::new(), vec![false; sites.len()]);
    for (first, &stage) in stages.iter().enumerate() {
        let Some(stage) = stage.filter(|_| !seen[first]) else { continue };
        let (mut part, mut worklist) = (Vec::new(), vec![first]);
        while let Some(node) = worklist.pop() {
            if stages[node] == Some(stage) && !std::mem::replace(&mut seen[node], true) {
                part.push(node);
                worklist.extend(sites[node].producers.iter().chain(&sites[node].consumers));
            }
        }
        groups.resize(groups.len().max(stage + 1), Vec::new());
        groups[stage].push(part);
    }
    groups
}

/// Each node's group, if it has one.
fn stages(sites: &[Site]) -> Vec<Option<usize>> {
    // The first group that may read each node's results.
    let (mut ready, mut is_constant) = (Vec::<usize>::new(), Vec::<bool>::new());
    for site in sites {
        let after = |&producer: &usize| {
            ready[producer] + usize::from(sites[producer].is_supported && !site.is_supported)
        };
        ready.push(site.producers.iter().map(after).max().unwrap_or(0));
        is_constant.push(
            site.is_supported
                && !site.reads_input
                && site.producers.iter().all(|&producer| is_constant[producer]),
        );
    }
    let mut stages = Vec::from_iter(
        sites.iter().zip(ready).map(|(site, ready)| site.is_supported.then_some(ready)),
    );
    // What follows from constants, such as dequantised weights, joins its readers, so that it is folded.
    for (node, site) in sites.iter().enumerate().rev().filter(|&(node, _)| is_constant[node]) {
        let readers = site.consumers.iter().map(|&consumer| stages[consumer]);
        stages[node] = readers.min().flatten().or(stages[node]);
    }
    stages
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node is `s`upported, `u`nsupported or a supported `c`onstant, with the nodes that it reads.
    fn grouped(nodes: &[(char, &[usize])]) -> Vec<Vec<Vec<usize>>> {
        let site = |(place, &(kind, producers)): (usize, &(char, &[usize]))| Site {
            is_supported: kind != 'u',
            producers: producers.into(),
            consumers: (0..nodes.len()).filter(|&other| nodes[other].1.contains(&place)).collect(),
            reads_input: kind != 'c',
        };
        let mut groups = group(&Vec::from_iter(nodes.iter().enumerate().map(site)));
        groups.iter_mut().flatten().for_each(|part| part.sort_unstable());
        groups
    }

    #[test]
    fn a_path_through_the_cpu_splits_a_group_and_one_into_it_does_not() {
        assert_eq!(grouped(&[('s', &[]), ('u', &[0]), ('s', &[0, 1])]), [[[0]], [[2]]]);
        assert_eq!(grouped(&[('s', &[]), ('u', &[]), ('s', &[0, 1])]), [[[0, 2]]]);
        assert_eq!(grouped(&[('s', &[]), ('s', &[]), ('u', &[0, 1])]), [[[0], [1]]]);
    }

    #[test]
    fn constants_join_their_readers() {
        let nodes = [('c', &[][..]), ('c', &[0]), ('s', &[]), ('u', &[2]), ('s', &[1, 3])];
        assert_eq!(grouped(&nodes), [vec![vec![2]], vec![vec![0, 1, 4]]]);
    }
}
