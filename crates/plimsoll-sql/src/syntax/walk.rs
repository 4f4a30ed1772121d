//! Visits the parts of an expression that belong to its own query.

use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Query, Visit, Visitor};

use super::call::is_aggregate;
use crate::error::{MAX_DEPTH, Result, SqlError};

type Visiting<'a> = &'a mut dyn FnMut(&Expr, bool) -> Result<()>;

struct Walker<'a> {
    visit: Visiting<'a>,
    queries: usize,
    aggregates: usize,
    depth: usize,
}

impl Visitor for Walker<'_> {
    type Break = SqlError;

    fn pre_visit_query(&mut self, _query: &Query) -> ControlFlow<SqlError> {
        self.queries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _query: &Query) -> ControlFlow<SqlError> {
        self.queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<SqlError> {
        self.aggregates += usize::from(is_aggregate(expr));
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            ControlFlow::Break(SqlError::too_deep())
        } else {
            ControlFlow::Continue(())
        }
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<SqlError> {
        self.aggregates -= usize::from(is_aggregate(expr));
        self.depth -= 1;
        let visited = if self.queries == 0 { (self.visit)(expr, self.aggregates > 0) } else { Ok(()) };
        visited.map_or_else(ControlFlow::Break, ControlFlow::Continue)
    }
}

/// Each part comes after those within it, and with whether it is within an aggregate.
pub(crate) fn walk(exprs: &[&Expr], visit: Visiting) -> Result<()> {
    let mut walker = Walker { visit, queries: 0, aggregates: 0, depth: 0 };
    exprs.iter().try_for_each(|expr| expr.visit(&mut walker).break_value().map_or(Ok(()), Err))
}

pub(crate) fn has_part(exprs: &[&Expr], is_wanted: impl Fn(&Expr) -> bool) -> bool {
    walk(exprs, &mut |part, _| if is_wanted(part) { Err(String::new().into()) } else { Ok(()) }).is_err()
}

/// The query of an expression that is a value of a subquery's rows. That of `ANY` or `ALL` is met on its own first.
pub(crate) fn subquery_of(expr: &Expr) -> Option<&Query> {
    match expr {
        Expr::Subquery(query)
        | Expr::InSubquery { subquery: query, .. }
        | Expr::Exists { subquery: query, .. } => Some(query),
        Expr::AnyOp { right, .. } | Expr::AllOp { right, .. } => subquery_of(right),
        _ => None,
    }
}
