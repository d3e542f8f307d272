//! What others do to an object during a loan, and the plain thing to compare with: the same edits to a
//! twin that is never borrowed.

use fastrand::Rng;
use podindex::loan::{FieldError, Terms};
use serde_json::{Value, json};

pub fn spec() -> Value {
    json!({
        "field": "original",
        "args": ["a", "b", "c"],
        "named": [{"name": "a", "value": "a"}, {"name": "b", "value": "b"}],
        "unnamed": [{"key": "a", "value": "a", "extra": "a"}, {"key": "b", "value": "b", "extra": "b"}],
    })
}

/// `field` is what the API version calls that member.
pub fn overrides(terms: Terms, field: &str) -> Result<Terms, FieldError> {
    terms
        .set(["spec", field], "loan-field")?
        .set(["spec", "args", "1"], "loan-arg")?
        .set(["spec", "named", "0", "value"], "loan-named")?
        .set(["spec", "unnamed", "0", "value"], "loan-unnamed")?
        .set(["spec", "unnamed", "1", "extra"], Value::Null)
}

pub struct Edit {
    seed: u64,
    /// Whether a loan has to come through it without an error.
    is_harmless: bool,
}

impl Edit {
    pub fn random(random: &mut Rng, is_harmless: bool) -> Self {
        Self { seed: random.u64(..), is_harmless }
    }

    /// It goes by positions alone, and so does the same whether or not the object is borrowed.
    pub fn apply(&self, spec: &mut Value) {
        let mut random = Rng::with_seed(self.seed);
        let fresh = format!("{:x}", self.seed);
        let kind = ["args", "named", "unnamed"][random.usize(..3)];
        let id = if kind == "named" { "name" } else { "key" };
        let has_moved = !spec["moved"].is_null();
        let list = spec[kind].as_array_mut().unwrap();
        let (one, other) = (random.usize(..list.len()), random.usize(..list.len()));
        match random.u8(..if self.is_harmless { 4 } else { 9 }) {
            0 if kind == "args" => list.insert(one, json!(fresh)),
            0 if kind == "named" && self.is_harmless => {
                list.insert(one, json!({id: fresh, "value": "other"}))
            }
            // A stranger that happens to have the override.
            0 => list.insert(one, json!({id: fresh, "value": format!("loan-{kind}")})),
            1 => list.swap(one, other),
            2 if kind == "args" => list[one] = json!(fresh),
            2 if self.is_harmless && kind == "unnamed" => list[one][&fresh] = json!(1),
            2 => list[one]["value"] = json!(fresh),
            3 if !has_moved => spec["field"] = json!(fresh),
            4 | 5 if list.len() > 2 => drop(list.remove(one)),
            6 if kind != "args" => list[one][id] = json!(fresh),
            7 if list.len() > 2 => spec[&fresh] = list.remove(one),
            _ if !has_moved && !self.is_harmless => {
                spec["moved"] = spec.as_object_mut().unwrap().remove("field").unwrap()
            }
            _ => {}
        }
    }
}
