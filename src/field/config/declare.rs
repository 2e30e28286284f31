//! Declares a setting once, for both its typed form and its JSON.

/// An enum whose variants have names in JSON, of which the first is written. Case is ignored.
macro_rules! names {
    ($(#[$meta:meta])* $visibility:vis enum $name:ident {
        $($(#[$doc:meta])* $variant:ident = $first:literal $(| $other:literal)* $(=> $code:ident)?,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        $visibility enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $crate::field::config::json::Setting for $name {
            fn allowed() -> String {
                format!("one of {}", [$($first, $($other,)*)*].join(", "))
            }

            fn read(value: &serde_json::Value) -> Option<Self> {
                let (text, all) = (value.as_str()?, [$(($first, Self::$variant), $(($other, Self::$variant),)*)*]);
                all.into_iter().find(|entry| entry.0.eq_ignore_ascii_case(text)).map(|entry| entry.1)
            }

            fn write(&self) -> serde_json::Value {
                match self { $(Self::$variant => $first.into(),)* }
            }
        }

        $crate::field::config::declare::names!(@codes $name $($($variant $code)?)*);
    };
    (@codes $name:ident) => {};
    (@codes $name:ident $($variant:ident $code:ident)+) => {
        impl $name {
            /// How shaders name it.
            pub(in crate::field) fn code(self) -> u32 {
                match self { $(Self::$variant => $crate::runtime::kernels::codes::$code,)* }
            }
        }
    };
}

/// A builder whose methods are named as its keys. After `where` come a key's test and its words.
/// After `also` comes a field that the caller reads and writes itself.
macro_rules! settings {
    ($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$doc:meta])* $key:ident: $type:ty = $default:expr $(, where $fits:expr, $allowed:literal)?;)*
    } $(also $own:ident: $own_type:ty = $own_default:expr;)?) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        #[must_use]
        pub struct $name {
            $(pub(in crate::field) $key: $type,)*
            $(pub(in crate::field) $own: $own_type,)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* $($own: $own_default,)? }
            }
        }

        impl $name {
            /// The defaults.
            pub fn new() -> Self {
                Self::default()
            }

            $(
                $(#[$doc])*
                pub fn $key(mut self, value: $type) -> Self {
                    self.$key = value;
                    self
                }
            )*

            /// With the keys that `object` has.
            pub(super) fn with_keys(self, object: &$crate::field::config::json::Object) -> $crate::Result<Self> {
                Ok(Self {
                    $($key: $crate::field::config::declare::settings!(@get object $key $($allowed)?)?.unwrap_or(self.$key),)*
                    $($own: self.$own,)?
                })
            }

            pub(in crate::field) fn keys(&self) -> Vec<(&'static str, serde_json::Value)> {
                use $crate::field::config::json::Setting;
                vec![$((stringify!($key), self.$key.write()),)*]
            }

            pub(in crate::field) fn check_keys(&self, path: &str) -> $crate::Result<()> {
                $($(
                    let fits: fn($type) -> bool = $fits;
                    let place = (path, stringify!($key));
                    $crate::field::config::json::require(place, &self.$key, fits(self.$key), $allowed)?;
                )?)*
                Ok(())
            }
        }
    };
    (@get $object:ident $key:ident) => { $object.get(stringify!($key)) };
    (@get $object:ident $key:ident $allowed:literal) => { $object.get_within(stringify!($key), $allowed) };
}

pub(super) use {names, settings};
