//! The page's URL. It holds the whole state of a view, so every view has a link and Back works.

use std::collections::BTreeMap;

use leptos::ev;
use leptos::prelude::*;
use wasm_bindgen::prelude::*;
use web_sys::{Element, HtmlElement, UrlSearchParams};

use super::{app, client};

/// The URL parameters, in the order in which links list them.
const KEYS: [&str; 9] =
    ["table", "view", "snapshot", "from", "manifest", "file", "search", "filter", "size"];

#[derive(Clone, Default, PartialEq)]
pub struct Route(BTreeMap<&'static str, String>);

impl Route {
    pub fn current() -> Self {
        let query = UrlSearchParams::new_with_str(&location().search().unwrap_or_default()).ok();
        Self(KEYS.into_iter().filter_map(|key| Some((key, query.as_ref()?.get(key)?))).collect())
    }

    /// The value of a parameter, which is empty if it is missing.
    pub fn get(&self, key: &str) -> String {
        self.0.get(key).cloned().unwrap_or_default()
    }

    pub fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.0.insert(key, value.to_string());
        self
    }

    pub fn view(&self) -> String {
        match (self.get("view"), self.get("snapshot")) {
            (view, _) if !view.is_empty() => view,
            (_, snapshot) if snapshot.is_empty() => "timeline".to_owned(),
            _ => "snapshot".to_owned(),
        }
    }

    pub fn href(&self) -> String {
        let given =
            KEYS.into_iter().map(|key| (key, self.get(key))).filter(|(_, value)| !value.is_empty());
        let pairs =
            given.map(|(key, value)| format!("{key}={}", js_sys::encode_uri_component(&value)));
        format!("?{}", Vec::from_iter(pairs).join("&"))
    }

    pub fn go(&self) {
        visit(&self.href(), false);
    }

    /// Navigates to the route without adding a history entry.
    pub fn redirect(&self) {
        visit(&self.href(), true);
    }
}

/// The current route.
pub fn here() -> Route {
    app().route.get_untracked()
}

pub fn table(name: &str) -> Route {
    Route::default().with("table", name)
}

/// Another view of the same table and snapshot.
pub fn to(view: &str) -> Route {
    table(&here().get("table")).with("view", view).with("snapshot", here().get("snapshot"))
}

fn visit(href: &str, replaces: bool) {
    let Ok(history) = window().history() else { return };
    let _ = if replaces || location().search().is_ok_and(|query| query == href) {
        history.replace_state_with_url(&JsValue::NULL, "", Some(href))
    } else {
        history.push_state_with_url(&JsValue::NULL, "", Some(href))
    };
    arrive();
}

/// Draws the view for the current URL. The focus stays on the same control if possible, and
/// otherwise moves to the view.
fn arrive() {
    let route = Route::current();
    let focused = document().active_element().map(|found| found.id());
    let is_same_view = route.view() == here().view() && route.get("table") == here().get("table");
    if !is_same_view {
        window().scroll_to_with_x_and_y(0.0, 0.0);
    }
    client::abandon();
    app().change.set(None);
    app().notice.set(None);
    app().route.set(route);
    request_animation_frame(move || {
        let found =
            focused.filter(|_| is_same_view).and_then(|id| document().get_element_by_id(&id));
        let options = web_sys::FocusOptions::new();
        options.set_prevent_scroll(true);
        if let Some(element) = found.or_else(|| document().get_element_by_id("view")) {
            let _ = element.unchecked_into::<HtmlElement>().focus_with_options(&options);
        }
    });
}

/// Handles the page's own links without reloading the page.
pub fn listen() {
    window_event_listener(ev::popstate, |_| {
        // A link within the view, such as the one that skips the navigation, changes nothing.
        if Route::current() != here() {
            arrive();
        }
    });
    window_event_listener(ev::click, |event| {
        let target = event.target().and_then(|target| target.dyn_into::<Element>().ok());
        let href =
            target.and_then(|target| target.closest("a[href^='?']").ok()??.get_attribute("href"));
        let is_plain =
            !(event.ctrl_key() || event.meta_key() || event.shift_key() || event.alt_key());
        if let Some(href) = href.filter(|_| is_plain) {
            event.prevent_default();
            visit(&href, false);
        }
    });
}
