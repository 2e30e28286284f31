//! Sums up what a model needs and vkiln lacks, in one entry for each operator and reason.

use std::collections::HashMap;

use crate::{Error, Result};

/// The most entries that one error spells out.
const MAX_LISTED: usize = 20;

/// What is refused, without its name: a node's operator, or words such as `the input`.
fn kind_of(subject: &str) -> &str {
    subject.split('"').next().unwrap_or_default()
}

/// The first refusal of each kind and reason, which says how many more there are like it.
pub(super) fn grouped(refusals: Vec<Error>) -> Vec<Error> {
    let (mut places, mut groups) = (HashMap::new(), Vec::new());
    for refusal in refusals {
        let key = match &refusal {
            Error::Unsupported { operation, reason } => format!("{}: {reason}", kind_of(operation)),
            other => other.to_string(),
        };
        let place = *places.entry(key).or_insert(groups.len());
        match groups.get_mut(place) {
            Some((_, more)) => *more += 1,
            None => groups.push((refusal, 0usize)),
        }
    }
    let counted = |(mut first, more)| {
        if let (Error::Unsupported { operation, .. }, 1..) = (&mut first, more) {
            *operation += &format!(" and {more} more");
        }
        first
    };
    groups.into_iter().map(counted).collect()
}

/// One error with a line for each group of `refusals`, unless there are none.
pub(super) fn refuse_if_any(refusals: Vec<Error>) -> Result<()> {
    let reason = match &grouped(refusals)[..] {
        [] => return Ok(()),
        [only] => only.to_string(),
        several => {
            let mut lines = vec![format!("there are {} reasons", several.len())];
            lines.extend(several.iter().take(MAX_LISTED).map(Error::to_string));
            if several.len() > MAX_LISTED {
                lines.push("and more, which `vkiln inspect` lists".into());
            }
            lines.join("\n  ")
        }
    };
    Err(Error::unsupported("the model is not supported", reason))
}

#[cfg(test)]
mod tests {
    use crate::engine::model::Attribute::Text;
    use crate::engine::testing::Sketch;
    use crate::tensor::DType::F32;

    #[test]
    fn each_operator_and_reason_gets_one_line() {
        let mut sketch = Sketch::new(17);
        let mut x = sketch.input(F32, 1);
        for layer in 0..300 {
            let mode = Text(if layer == 7 { "area" } else { "sinc" }.into());
            x = sketch.node("Frobnicate", &[x], &[]);
            x = sketch.node("Resize", &[x], &[("mode", mode)]);
        }
        let expected = r#"the model is not supported: there are 3 reasons
  Frobnicate (node "n2", opset 17) and 299 more: the operator is unknown
  Resize (node "n3", opset 17) and 298 more: the mode "sinc"
  Resize (node "n17", opset 17): the mode "area""#;
        assert_eq!(sketch.build(&[x], false).unwrap_err().to_string(), expected);
    }

    #[test]
    fn the_error_stays_short_however_many_operators_there_are() {
        let mut sketch = Sketch::new(17);
        let x = sketch.input(F32, 1);
        let y = (0..1000).fold(x, |x, number| sketch.node(&format!("Op{number}"), &[x], &[]));
        let text = sketch.build(&[y], false).unwrap_err().to_string();
        assert!(text.contains("1000 reasons") && text.len() < 2000, "{text}");
    }
}
