//! What an expression can use beside columns: the job's time zone, its parameters and its own functions.

use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_connectors::did_you_mean;
use plimsoll_engine::Zone;

use crate::extensions::Extensions;
use crate::scalar::{BoundExpr, Origin};
use crate::syntax::FunctionDef;

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub zone: Zone,
    pub extensions: Extensions,
    pub parameters: BTreeMap<String, String>,
    /// By their names in upper case.
    pub functions: BTreeMap<String, Rc<FunctionDef>>,
}

impl Context {
    /// Whether the job or its program has a function of this name, which hides any that is built in.
    pub fn defines(&self, name: &str) -> bool {
        self.functions.contains_key(name) || self.extensions.functions.contains_key(name)
    }

    /// `written` is `:name` or `$name`.
    pub(super) fn parameter(&self, written: &str) -> Result<BoundExpr, String> {
        let name = written.trim_start_matches([':', '$']);
        let value = self.parameters.get(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.parameters.keys().map(String::as_str));
            format!("`{written}` has no value; give it one with --param {name}=VALUE{hint}")
        })?;
        Ok(BoundExpr::literal(value.as_str().into()).with_origin(Origin::Parameter))
    }
}
