//! Partition names such as `day=2027-01-02/shop=a%2Fb`, which are also their folders' paths.

use std::fmt::Write;

pub fn from_values<'a>(keys: impl IntoIterator<Item = &'a str>, values: impl IntoIterator<Item = &'a str>) -> String {
    let pair = |(key, value): (&str, &str)| format!("{}={}", escape(&key.to_lowercase()), escape(value));
    keys.into_iter().zip(values).map(pair).collect::<Vec<_>>().join("/")
}

fn escape(text: &str) -> String {
    if text.is_empty() {
        return "__HIVE_DEFAULT_PARTITION__".into();
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_control() || r##""#%'*/:=?\{[]^"##.contains(character) {
            write!(escaped, "%{:02X}", character as u32).expect("a String takes any text");
        } else {
            escaped.push(character);
        }
    }
    escaped
}
