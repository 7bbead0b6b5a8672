use serde::Serialize;
use serde_json::{Number, Value};

/// A command's summary at one moment. Whatever a summary gains is watched with no change here.
#[derive(Default)]
pub struct Counters(Value);

impl Counters {
    pub fn of(summary: &impl Serialize) -> Self {
        let mut value = serde_json::to_value(summary).unwrap_or_default();
        keep_numbers(&mut value);
        Self(value)
    }

    pub fn to_json(&self) -> String {
        if self.0.is_null() { "{}".into() } else { self.0.to_string() }
    }

    /// Each number under a name such as `lost.timed_out`. A flag is 0 or 1.
    pub fn flatten(&self) -> Vec<(String, Number)> {
        let mut found = Vec::new();
        flatten(&self.0, "", &mut found);
        found
    }

    /// The counter `name` at the top level, or 0.
    pub fn get(&self, name: &str) -> u64 {
        self.0[name].as_u64().unwrap_or(0)
    }
}

/// Takes out lists and text, which have no bound on their length.
fn keep_numbers(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.retain(|_, field| field.is_object() || field.is_number() || field.is_boolean());
        fields.values_mut().for_each(keep_numbers);
    }
}

fn flatten(value: &Value, prefix: &str, found: &mut Vec<(String, Number)>) {
    for (key, field) in value.as_object().into_iter().flatten() {
        match field {
            Value::Number(number) => found.push((format!("{prefix}{key}"), number.clone())),
            Value::Bool(flag) => found.push((format!("{prefix}{key}"), u8::from(*flag).into())),
            _ => flatten(field, &format!("{prefix}{key}."), found),
        }
    }
}
