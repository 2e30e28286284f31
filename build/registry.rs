//! Writes the Rust side of a built-in kernel from its SPIR-V, so that the two cannot disagree.
//!
//! `softmax.comp` becomes `struct Softmax`, with one field for each specialisation constant, buffer
//! address and push constant. Constants named `X_0`, `X_1`, ... become one array field `x`.

use std::path::PathBuf;

use crate::spirv::{Interface, PACKS_HALVES_EXACTLY, Scalar, words};

fn rust_type(scalar: Option<Scalar>, name: &str) -> Result<&'static str, String> {
    Ok(match scalar.ok_or(format!("`{name}` must be a 32-bit scalar or an array of them"))? {
        Scalar::Bool => "bool",
        Scalar::Uint => "u32",
        Scalar::Int => "i32",
        Scalar::Float => "f32",
    })
}

/// The struct and its `launch`, for a kernel whose modules are given best first.
///
/// An `option` becomes a `bool` field, and the second half of the modules are those with it on.
pub fn kernel(name: &str, option: Option<&str>, modules: &[PathBuf]) -> Result<String, String> {
    let read = |path: &PathBuf| {
        let bytes = std::fs::read(path).map_err(|e| format!("{e}; run `make shaders`"))?;
        Interface::read(&words(&bytes)?, &[])
    };
    let interfaces = modules.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let interface = &interfaces[0];
    let places = |i: &Interface| {
        Vec::from_iter(i.bindings.iter().map(|b| (b.name.clone(), b.slot, b.writes)))
    };
    if interfaces.iter().any(|i| places(i) != places(interface) || i.values != interface.values) {
        return Err("its variants take different arguments".into());
    }

    let mut constants: Vec<_> = interfaces.iter().flat_map(|i| &i.constants).collect();
    constants.retain(|c| !interface.local_size.iter().any(|axis| axis.constant == Some(c.id)));
    constants.retain(|constant| constant.name != PACKS_HALVES_EXACTLY);
    constants.sort_by_key(|constant| constant.id);
    constants.dedup_by_key(|constant| constant.id);
    // Each field's name, item type, and length if it is an array.
    let mut fields: Vec<(String, &str, Option<usize>)> = Vec::new();
    let mut specialization = String::new();
    for constant in constants {
        let (name, item) =
            (constant.name.to_lowercase(), rust_type(constant.scalar, &constant.name)?);
        let indexed = name.rsplit_once('_').and_then(|(a, b)| Some((a, b.parse::<usize>().ok()?)));
        let place = match indexed {
            Some((array, index)) => {
                fields.retain(|field| field.0 != array);
                fields.push((array.into(), item, Some(index + 1)));
                format!("{array}[{index}]")
            }
            None => {
                fields.push((name.clone(), item, None));
                name
            }
        };
        specialization += &format!("({}, self.{place}.to_word()), ", constant.id);
    }

    let mut args = String::new();
    for binding in &interface.bindings {
        fields.push((binding.name.clone(), "Arg<'a>", None));
        args += &format!("self.{}, ", binding.name);
    }

    let (range, mut values) = (interface.value_range(), String::new());
    for value in &interface.values {
        let (name, start) = (&value.name, value.offset as usize - range.start);
        let (end, len) = (start + value.size as usize, value.size as usize / 4);
        fields.push((name.clone(), rust_type(value.scalar, name)?, (len > 1).then_some(len)));
        values += &format!("values[{start}..{end}].copy_from_slice(bytes_of(&self.{name}));\n");
    }

    fields.extend(option.map(|option| (option.into(), "bool", None)));
    let sets = 1 + usize::from(option.is_some());
    let chosen = option.map_or("0".into(), |option| format!("usize::from(self.{option})"));
    let built_in = |modules: &[PathBuf]| {
        let spirv: String =
            modules.iter().map(|path| format!("include_bytes!({path:?}), ")).collect();
        format!("BuiltIn::new({name:?}, &[{spirv}]), ")
    };
    let shaders: String = modules.chunks(modules.len() / sets).map(built_in).collect();

    let declare = |(name, item, len): &(String, &str, Option<usize>)| match len {
        Some(len) => format!("    pub {name}: [{item}; {len}],\n"),
        None => format!("    pub {name}: {item},\n"),
    };
    let fields: String = fields.iter().map(declare).collect();
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    let (type_name, size): (String, _) = (name.split('_').map(capitalised).collect(), range.len());
    Ok(format!(
        "pub(crate) struct {type_name}<'a> {{\n{fields}}}

impl {type_name}<'_> {{
    pub fn launch(self, context: &Context, grid: Grid) -> Result<()> {{
        static SHADERS: [BuiltIn; {sets}] = [{shaders}];
        #[allow(unused_mut, reason = \"a kernel may take no values\")]
        let mut values = [0u8; {size}];
        {values}
        SHADERS[{chosen}].launch(context, grid, &[{specialization}], &[{args}], &values)
    }}
}}\n\n"
    ))
}

/// A module with the `const uint` lines of a GLSL file as Rust constants.
pub fn codes(glsl: &str) -> String {
    let constants =
        glsl.lines().filter_map(|line| line.strip_prefix("const uint ")?.split_once(" = "));
    let lines: String =
        constants.map(|(name, value)| format!("    pub const {name}: u32 = {value}\n")).collect();
    format!(
        "#[allow(dead_code, reason = \"some are for shaders alone\")]\npub(crate) mod codes {{\n{lines}}}\n\n"
    )
}
