//! The list of steps that a query is planned as, in which each step comes after its inputs.

use std::rc::Rc;

use super::cursor::{Name, Parsed, refuse};
use super::schema::Schema;
use super::step::{Calc, Projection, RankFunction, Ranking, Step};
use headgate_model::plan::FunctionPlan;

const MAX_STEPS: usize = 1_000;
pub(super) const NEEDS_LIMIT: &str = "a rank is supported only to keep the first rows of each key: filter on it, as with `<= 3`, in QUALIFY or in the WHERE around this query";

#[derive(Clone)]
pub(super) enum Upstream {
    Table(Name),
    Step(usize),
}

pub(super) enum Task {
    Step(Box<Step>),
    /// A script or plugin that takes a table.
    Call(Box<FunctionPlan>),
}

pub(super) struct Planned {
    pub task: Task,
    /// A join has one for each side.
    pub upstreams: Vec<Upstream>,
    pub at: usize,
}

/// Rows that a step can read.
#[derive(Clone)]
pub(super) struct Relation {
    pub upstream: Upstream,
    pub schema: Schema,
    /// The rows have a rank, and are only those ranked first unless the reader's filter on the rank says otherwise.
    pub rank: Option<Rc<Ranked>>,
}

/// A SELECT with a rank, before it is known how many ranks are wanted.
pub(super) struct Ranked {
    pub at: usize,
    pub input: Relation,
    pub function: RankFunction,
    pub ranking: Ranking,
    /// The SELECT list and QUALIFY, in which a slot stands for the rank.
    pub calc: Calc,
    /// The column that is the rank.
    pub column: Option<Name>,
}

impl Relation {
    pub fn new(upstream: Upstream, schema: Schema) -> Relation {
        Relation { upstream, schema, rank: None }
    }

    pub fn unranked(self) -> Parsed<Relation> {
        match &self.rank {
            Some(ranked) => refuse(ranked.column.as_ref().map_or(ranked.at, |column| column.at), NEEDS_LIMIT),
            None => Ok(self),
        }
    }
}

#[derive(Default)]
pub(super) struct Steps(Vec<Planned>);

impl Steps {
    pub fn add(&mut self, task: Task, upstreams: Vec<Upstream>, at: usize) -> Parsed<Upstream> {
        if self.0.len() == MAX_STEPS {
            return refuse(at, "a query has at most 1,000 operators");
        }
        self.0.push(Planned { task, upstreams, at });
        Ok(Upstream::Step(self.0.len() - 1))
    }

    /// Adds a step that reads the relation, unless it would do nothing.
    pub fn then(&mut self, input: Relation, mut step: Step, at: usize) -> Parsed<Relation> {
        if matches!(&step, Step::Calc(Calc { condition: None, select }) if select.is_all()) {
            return Ok(input);
        }
        let schema = input.schema.apply(&mut step);
        Ok(Relation::new(self.add(Task::Step(Box::new(step)), vec![input.upstream], at)?, schema))
    }

    /// Adds a step that passes its rows on as they are.
    pub fn pass(&mut self, upstream: Upstream, at: usize) -> Parsed<Upstream> {
        let step = Step::Calc(Calc { condition: None, select: Projection::all() });
        self.add(Task::Step(Box::new(step)), vec![upstream], at)
    }

    pub fn step_mut(&mut self, upstream: &Upstream) -> Option<&mut Step> {
        let Upstream::Step(index) = upstream else { return None };
        if let Task::Step(step) = &mut self.0[*index].task { Some(step) } else { None }
    }

    /// The steps that the result depends on. An unused CTE has been checked, and need not run.
    pub fn finish(mut self, result: Upstream) -> Parsed<Vec<Planned>> {
        let last = match result {
            Upstream::Step(index) => index,
            table => self.pass(table, 0).map(|_| self.0.len() - 1)?,
        };
        let Steps(mut steps) = self;
        let mut is_used = vec![false; steps.len()];
        is_used[last] = true;
        for index in (0..=last).rev() {
            for upstream in &steps[index].upstreams {
                if let (Upstream::Step(upstream), true) = (upstream, is_used[index]) {
                    is_used[*upstream] = true;
                }
            }
        }
        for upstream in steps.iter_mut().flat_map(|step| &mut step.upstreams) {
            if let Upstream::Step(index) = upstream {
                *index = is_used[..*index].iter().filter(|used| **used).count();
            }
        }
        Ok(steps.into_iter().zip(is_used).filter_map(|(step, is_used)| is_used.then_some(step)).collect())
    }
}
