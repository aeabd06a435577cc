//! Chooses the loaded files that an overwrite must load again.
//!
//! The files that one run has loaded are a *delivery*: together they hold the whole of what they
//! replace. The ledger identifies a delivery by the time of its commit.

use calve_core::{Error, Result, Setting, message};

use super::OnChanged;
use crate::sink::{FileVersion, LoadedFiles};

/// A file that this run was given.
pub(super) struct GivenFile {
    pub name: String,
    /// The file's key in the ledger.
    pub key: String,
    pub version: FileVersion,
}

/// Removes from `loaded` the files of the delivery that must be loaded again, if there is one.
/// Returns a note if the user may be surprised by what the overwrite takes.
pub(super) fn forget_for_overwrite(
    given: &[GivenFile],
    loaded: &mut LoadedFiles,
    on_changed: OnChanged,
) -> Result<Option<String>> {
    let known =
        Vec::from_iter(given.iter().filter_map(|file| Some((file, *loaded.get(&file.key)?))));
    let changed = known.iter().filter(|(file, entry)| file.version != entry.version);
    let changed = Vec::from_iter(changed.map(|(file, entry)| (&file.name, entry.committed_ms)));
    // Deliveries are measured in the ledger, since loaded files may have been deleted.
    let last = loaded.values().map(|entry| entry.committed_ms).max();
    let size = |delivery: i64| loaded.values().filter(|e| e.committed_ms == delivery).count();
    let present = |delivery: i64| known.iter().filter(|(_, e)| e.committed_ms == delivery).count();
    let all = given.len();
    let skip = Setting::OnChanged.to("skip");
    let repeated = match (&changed[..], on_changed) {
        ([], _) => last.filter(|last| size(*last) == all && present(*last) == all),
        (_, OnChanged::Skip) => None,
        // The other files of an earlier delivery may have been replaced by a later delivery.
        ([(name, first), rest @ ..], _)
            if rest.iter().all(|(_, delivery)| delivery == first)
                && (Some(*first) == last || size(*first) == changed.len()) =>
        {
            if present(*first) < size(*first) {
                let why = format!(
                    "{name} has changed, and a file that was delivered with it is missing, so its rows would be lost"
                );
                let advice = "Put the file back, deliver the whole of what is to be replaced under new names, or pass ";
                return Err(Error::bad_input(why).with_advice(message![advice, skip, "."]));
            }
            Some(*first)
        }
        (_, OnChanged::Reload) => None,
        ([(name, _), ..], OnChanged::Fail) => {
            let why =
                format!("{name} has changed, and it is not clear which other files belong with it");
            return Err(Error::bad_input(why).with_advice(message![
                "Pass ",
                Setting::OnChanged.to("reload"),
                " if the new and changed files hold the whole of what they replace, or ",
                skip,
                "."
            ]));
        }
    };
    for (file, _) in known.iter().filter(|(_, entry)| Some(entry.committed_ms) == repeated) {
        loaded.remove(&file.key);
    }
    let new = all - known.len();
    Ok(match changed.first() {
        Some((name, _)) if repeated.is_some() => {
            Some(format!("{name} has changed, so all the files of its delivery are loaded again"))
        }
        None if new > 0 && new < all => Some(format!(
            "overwriting with only the {new} of {all} files that the job has not loaded before"
        )),
        None if new == 0 && all > 0 && repeated.is_none() => Some(
            "the job has loaded all of these files before, so the table stays as it is".to_owned(),
        ),
        _ => None,
    })
}
