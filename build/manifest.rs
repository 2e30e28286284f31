//! The shader sources of a folder, the modules that each yields, and their hashes.
//!
//! The shader compiler writes the manifest and the build script checks it, both through this file.

use std::path::Path;
use std::{fs, io};

/// Where the manifest lies in a shader folder.
pub const PATH: &str = "spirv/manifest.txt";

/// A GLSL file, with its line ends normalised.
pub struct Source {
    /// Relative to the shader folder, with forward slashes.
    pub path: String,
    pub text: String,
}

/// One compilation of a `.comp` file.
pub struct Module {
    /// The SPIR-V file, relative to the shader folder.
    pub path: String,
    #[allow(dead_code, reason = "only the shader compiler needs them")]
    pub defines: Vec<String>,
}

impl Source {
    /// This source's line in the manifest.
    pub fn line(&self) -> String {
        format!("{:08x} {}", crc32fast::hash(self.text.as_bytes()), self.path)
    }

    /// The name and the macros of each `// KIND NAME: DEFINE...` line.
    fn declared(&self, kind: &str) -> Vec<(&str, &str)> {
        let prefix = format!("// {kind} ");
        self.text.lines().filter_map(|l| l.strip_prefix(&prefix)?.split_once(':')).collect()
    }

    /// The name in the `// option NAME: DEFINE...` line, with which the caller picks other modules.
    #[allow(dead_code, reason = "only the build script needs it")]
    pub fn option(&self) -> Option<&str> {
        self.declared("option").first().map(|option| option.0)
    }

    /// One module for each `// variant NAME: DEFINE...` line, then the plain one; and then the same
    /// again with the option, if there is one.
    pub fn modules(&self) -> Vec<Module> {
        let Some(stem) = self.path.strip_suffix(".comp") else { return Vec::new() };
        let (plain, mut modules) = (("", ""), Vec::new());
        for option in [plain].into_iter().chain(self.declared("option").into_iter().take(1)) {
            for variant in self.declared("variant").into_iter().chain([plain]) {
                let names = [stem, option.0, variant.0].into_iter().filter(|name| !name.is_empty());
                let defines = [option.1, variant.1].into_iter().flat_map(str::split_whitespace);
                modules.push(Module {
                    path: format!("spirv/{}.spv", names.collect::<Vec<_>>().join(".")),
                    defines: defines.map(String::from).collect(),
                });
            }
        }
        modules
    }
}

/// The paths of all files below `root`, relative to it and in order.
pub fn files(root: &Path) -> io::Result<Vec<String>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type()?.is_dir() {
            found.extend(files(&entry.path())?.iter().map(|path| format!("{name}/{path}")));
        } else {
            found.push(name);
        }
    }
    found.sort();
    Ok(found)
}

/// Every `.comp` and `.glsl` file below `root`.
pub fn sources(root: &Path) -> io::Result<Vec<Source>> {
    let paths = files(root)?.into_iter().filter(|p| p.ends_with(".comp") || p.ends_with(".glsl"));
    let read = |path: String| {
        Ok(Source { text: fs::read_to_string(root.join(&path))?.replace("\r\n", "\n"), path })
    };
    paths.map(read).collect()
}
