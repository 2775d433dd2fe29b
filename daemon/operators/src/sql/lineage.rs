//! A stateful step's position in its query. State from another position is not reused, even if the keys are the same.

use super::relation::{Planned, Task, Upstream};
use super::step::Step;

fn stateful(planned: &Planned) -> Option<&Step> {
    let Task::Step(step) = &planned.task else { return None };
    step.is_stateful().then_some(step)
}

/// Lists the stateful steps upstream and downstream of the step `own`. A step is named by its number among the steps
/// with its title. So if an unrelated step has the same title, the tables and conditions are listed too, to tell the
/// two apart.
pub(super) fn lineage(steps: &[Planned], own: usize) -> Vec<String> {
    let Some(title) = stateful(&steps[own]).map(Step::title) else { return Vec::new() };
    let upstreams = |index: usize| {
        steps[index]
            .upstreams
            .iter()
            .filter_map(|upstream| if let Upstream::Step(upstream) = upstream { Some(*upstream) } else { None })
    };
    let mut is_related = vec![false; steps.len()];
    is_related[own] = true;
    for index in own + 1..steps.len() {
        is_related[index] = upstreams(index).any(|upstream| is_related[upstream]);
    }
    for index in (0..=own).rev() {
        let feeds = is_related[index];
        for upstream in upstreams(index) {
            is_related[upstream] |= feeds;
        }
    }
    let is_twin =
        |index: usize| !is_related[index] && stateful(&steps[index]).is_some_and(|step| step.title() == title);
    let has_twin = (0..steps.len()).any(is_twin);
    let mut lineage = Vec::new();
    for (index, planned) in steps.iter().enumerate().filter(|&(index, _)| is_related[index]) {
        let side = if index < own { "after" } else { "before" };
        lineage.extend(stateful(planned).filter(|_| index != own).map(|step| format!("{side} {}", step.title())));
        if !has_twin || index > own {
            continue;
        }
        for upstream in &planned.upstreams {
            if let Upstream::Table(name) = upstream {
                lineage.push(format!("from {}", name.text));
            }
        }
        let condition = match &planned.task {
            Task::Step(step) if let Step::Calc(calc) = &**step => &calc.condition,
            Task::Step(step) if let Step::Global(aggregation) = &**step => &aggregation.condition,
            _ => &None,
        };
        lineage.extend(condition.iter().map(|condition| format!("where {}", condition.term.signature())));
    }
    lineage
}
