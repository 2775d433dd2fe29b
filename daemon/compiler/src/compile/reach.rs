//! Reachability among the nodes of a graph.

/// For each of `count` nodes, whether it is `start` or can be reached from `start` by repeating `step`.
pub(super) fn reach(count: usize, start: usize, step: impl Fn(usize) -> Vec<usize>) -> Vec<bool> {
    let mut reached = vec![false; count];
    let mut open = vec![start];
    while let Some(index) = open.pop() {
        if !std::mem::replace(&mut reached[index], true) {
            open.extend(step(index));
        }
    }
    reached
}
