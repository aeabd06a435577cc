//! The stored form of the jobs' positions, in which the offsets of a topic are one array.
//!
//! `{"people/": [1200, 980]}` stands for `{"people/0": "1200", "people/1": "980"}`.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::JobPositions;

type Jobs = BTreeMap<String, JobPositions>;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Entry {
    One(String),
    Numbered(Vec<u64>),
}

fn pack(positions: &JobPositions) -> BTreeMap<String, Entry> {
    let mut rest = positions.clone();
    let mut packed = BTreeMap::new();
    let prefixes = positions.keys().filter_map(|key| key.strip_suffix('0'));
    for prefix in prefixes.filter(|key| key.ends_with('/') && !positions.contains_key(*key)) {
        let take = |index: usize| {
            let key = format!("{prefix}{index}");
            let text = rest.get(&key)?;
            let number = text.parse::<u64>().ok().filter(|number| number.to_string() == *text)?;
            rest.remove(&key).map(|_| number)
        };
        let numbers = Vec::from_iter((0..).map_while(take));
        if !numbers.is_empty() {
            packed.insert(prefix.to_owned(), Entry::Numbered(numbers));
        }
    }
    packed.extend(rest.into_iter().map(|(key, value)| (key, Entry::One(value))));
    packed
}

fn unpack(packed: BTreeMap<String, Entry>) -> JobPositions {
    let mut positions = JobPositions::new();
    for (key, entry) in packed {
        match entry {
            Entry::One(value) => drop(positions.insert(key, value)),
            Entry::Numbered(numbers) => positions.extend(
                (numbers.iter().enumerate())
                    .map(|(index, n)| (format!("{key}{index}"), n.to_string())),
            ),
        }
    }
    positions
}

pub(super) fn serialize<S: Serializer>(jobs: &Jobs, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(jobs.iter().map(|(job, positions)| (job, pack(positions))))
}

pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Jobs, D::Error> {
    let jobs = BTreeMap::<String, _>::deserialize(deserializer)?;
    Ok(jobs.into_iter().map(|(job, packed)| (job, unpack(packed))).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn positions(pairs: &[(&str, &str)]) -> JobPositions {
        pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
    }

    #[test]
    fn only_consecutive_plain_numbers_are_packed() {
        let stored = positions(&[
            ("a/0", "5"),
            ("a/1", "18446744073709551615"),
            ("a/3", "7"),
            ("a/id", "9"),
            ("b/0", "007"),
            ("c/", "taken"),
            ("c/0", "1"),
            ("d/10", "2"),
        ]);
        let expected = json!({
            "a/": [5, u64::MAX], "a/3": "7", "a/id": "9", "b/0": "007", "c/": "taken", "c/0": "1",
            "d/10": "2",
        });
        assert_eq!(json!(pack(&stored)), expected);
        assert_eq!(unpack(serde_json::from_value(expected).unwrap()), stored);
    }
}
