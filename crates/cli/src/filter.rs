//! Choosing cases by name.

use crate::failure::Failure;

/// A comma-separated list of substrings. An empty one takes every name.
pub struct Filter<'a>(Vec<&'a str>);

impl<'a> Filter<'a> {
    pub fn new(list: Option<&'a str>) -> Self {
        let parts = list.unwrap_or_default().split(',').map(str::trim);
        Self(parts.filter(|part| !part.is_empty()).collect())
    }

    pub fn takes(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|part| name.contains(part))
    }

    /// The usage error for a filter that takes none of `names`.
    pub fn no_match(&self, names: &[&str]) -> Failure {
        let (wanted, names) = (self.0.join(","), names.join(", "));
        Failure::Usage(format!("no case matches {wanted:?}; there are {names}"))
    }
}
