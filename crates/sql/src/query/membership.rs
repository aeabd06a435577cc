//! Marks the `IN` tests in which DataFusion would treat a null as false.
//!
//! DataFusion merges two lists on one column without regard to nulls, and handles the nulls of a
//! subquery in only some forms of `NOT IN`. A test is therefore left unchanged only where null and
//! false have the same effect. Other tests are wrapped in [`OPAQUE`], which tells the engine to
//! correct their plans.

use std::collections::HashSet;

use calve_core::Result;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Select};

use crate::engine::OPAQUE;
use crate::syntax::expression;

/// The addresses of the `IN` expressions that need no correction.
#[derive(Default)]
pub(super) struct Membership(HashSet<usize>);

impl Membership {
    pub fn collect_safe_tests(&mut self, select: &Select) {
        let mut pending = Vec::from_iter(&select.selection);
        while let Some(expr) = pending.pop() {
            match expr {
                Expr::Nested(inner) => pending.push(inner),
                Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
                    pending.extend([&**left, &**right]);
                }
                Expr::InSubquery { negated: false, .. } => {
                    self.0.insert(std::ptr::from_ref(expr).addr());
                }
                _ => {}
            }
        }
    }

    pub fn wrap_unsafe_test(&mut self, expr: &mut Expr) -> Result<()> {
        let is_safe = self.0.remove(&std::ptr::from_ref(expr).addr());
        if matches!(expr, Expr::InList { .. } | Expr::InSubquery { .. }) && !is_safe {
            *expr = expression(&format!("{OPAQUE}($1)"), std::slice::from_ref(expr))?;
        }
        Ok(())
    }
}
