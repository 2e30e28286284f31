//! GGUF's keys and values.

use std::collections::BTreeMap;

pub(super) enum Value {
    /// Of any type, `bool` too.
    Number(f64),
    Text(String),
    Numbers(Vec<f64>),
    Texts(Vec<String>),
}

pub(crate) struct Metadata(pub(super) BTreeMap<String, Value>);

macro_rules! getters {
    ($($name:ident: $what:literal, $pattern:pat $(if $guard:expr)? => $type:ty = $result:expr;)*) => {$(
        pub fn $name(&self, key: &str) -> Result<Option<$type>, String> {
            match self.0.get(key) {
                None => Ok(None),
                Some($pattern) $(if $guard)? => Ok(Some($result)),
                Some(_) => Err(format!("its {key} is not {}", $what)),
            }
        }
    )*};
}

impl Metadata {
    getters! {
        number: "a finite number", &Value::Number(x) if x.is_finite() => f64 = x;
        size: "one count", &Value::Number(x) if x == f64::from(x as u32) => usize = x as usize;
        flag: "true or false", &Value::Number(x) if x == 0.0 || x == 1.0 => bool = x == 1.0;
        text: "text", Value::Text(text) => &str = text;
        numbers: "a list of numbers", Value::Numbers(all) => &[f64] = all;
        texts: "a list of texts", Value::Texts(all) => &[String] = all;
    }

    /// A value that has to be there, as in `metadata.required(key, Metadata::size)`.
    pub fn required<'a, T>(
        &'a self,
        key: &str,
        get: fn(&'a Self, &str) -> Result<Option<T>, String>,
    ) -> Result<T, String> {
        get(self, key)?.ok_or_else(|| format!("it has no {key}"))
    }
}
