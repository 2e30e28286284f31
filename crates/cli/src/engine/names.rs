//! File names for tensors, whose own names may be any text.

use std::collections::{HashMap, HashSet};

const MAX_LEN: usize = 200;

/// Letters, digits, `_`, `-` and single dots, and nothing that a shell or Windows treats apart.
fn safe(name: &str) -> String {
    let keep = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
    let name = name.chars().take(MAX_LEN).map(keep).collect::<String>().replace("..", "__");
    let start = name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    let is_device = matches!(
        start.as_bytes(),
        b"con"
            | b"prn"
            | b"aux"
            | b"nul"
            | [b'c', b'o', b'm', b'0'..=b'9']
            | [b'l', b'p', b't', b'0'..=b'9']
    );
    if is_device || start.is_empty() || start.starts_with('-') { format!("_{name}") } else { name }
}

/// A stem for each name, which differs from the others even where case does not count. A name that
/// is safe as it stands has the first claim to itself.
pub fn file_stems(names: &[&str]) -> Vec<String> {
    let mut stems: Vec<_> = names.iter().map(|name| safe(name)).collect();
    let mut taken = HashSet::new();
    let mut claims = |index: &usize| {
        stems[*index] == names[*index] && taken.insert(stems[*index].to_lowercase())
    };
    let rest: Vec<_> = (0..names.len()).filter(|index| !claims(index)).collect();
    let mut copies = HashMap::new();
    for index in rest {
        let stem = stems[index].clone();
        while !taken.insert(stems[index].to_lowercase()) {
            let copy = copies.entry(stem.to_lowercase()).and_modify(|copy| *copy += 1).or_insert(2);
            stems[index] = format!("{stem}-{copy}");
        }
    }
    stems
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stems_are_safe_and_distinct() {
        let cases = [
            ("a/b", "a_b-3"),
            ("a_b", "a_b"),
            ("a_b-2", "a_b-2"),
            ("A_B", "A_B-4"),
            ("/a/../b:0", "_a____b_0"),
            ("layer.0.out", "layer.0.out"),
            ("", "_"),
            (".", "_."),
            ("-rf", "_-rf"),
            ("NUL", "_NUL"),
            ("é\0\\", "___"),
        ];
        assert_eq!(file_stems(&cases.map(|case| case.0)), cases.map(|case| case.1));
        assert_eq!(file_stems(&[&"x".repeat(999)])[0].len(), MAX_LEN);
    }
}
