//! Charts of totals over time, and the histogram of file sizes.

use std::fmt::Write;

use calve_core::text::format_millis;
use leptos::prelude::*;
use wasm_bindgen::JsCast;

use super::format;
use crate::protocol::{Layout, Sample};

/// Draws one of the samples' totals over time. Hovering shows the total at the pointer's time.
pub fn over_time(
    title: &'static str,
    samples: &[Sample],
    total: fn(&Sample) -> Option<u64>,
    write: fn(u64) -> String,
) -> AnyView {
    let points =
        Vec::from_iter(samples.iter().filter_map(|sample| Some((sample.time_ms, total(sample)?))));
    let (Some(&(start, _)), Some(&last)) = (points.first(), points.last()) else {
        return view! { <figure class="card chart"><figcaption>{title}<strong>"not recorded"</strong></figcaption></figure> }.into_any();
    };
    let span = (last.0 - start).max(1) as f64;
    let top = points.iter().map(|point| point.1).max().unwrap_or(0).max(1);
    // The last total gets some width too.
    let x = move |time: i64| ((time - start) as f64 / span * 97.0).clamp(0.0, 100.0);
    let mut line = String::from("M0,100");
    for (time, total) in &points {
        let _ = write!(line, "H{:.2}V{:.2}", x(*time), 100.0 - *total as f64 / top as f64 * 96.0);
    }
    line.push_str("H100");
    let shown = RwSignal::new(None);
    let point_at = move |event: web_sys::PointerEvent| {
        let Some(plot) = event.current_target() else { return };
        let edges = plot.unchecked_into::<web_sys::Element>().get_bounding_client_rect();
        let across = (f64::from(event.client_x()) - edges.left()) / edges.width() * 100.0;
        shown.set(points.iter().rfind(|(time, _)| x(*time) <= across).copied());
    };
    let when = |time| format::time(&format_millis(time));
    view! {
        <figure class="card chart">
            <figcaption>{title}<strong>{move || write(shown.get().unwrap_or(last).1)}</strong></figcaption>
            <div on:pointermove=point_at on:pointerleave=move |_| shown.set(None)>
                <svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img"
                    aria-label=format!("{title} over time, at most {}", write(top))>
                    <path class="area" d=format!("{line}V100Z") />
                    <path class="line" d=line.clone() />
                    <path class="cursor" d=move || shown.get().map(|(time, _)| format!("M{},0V100", x(time))) />
                </svg>
            </div>
            <div class="axis"><span>{when(start)}</span><span>{move || when(shown.get().unwrap_or(last).0)}</span></div>
        </figure>
    }
    .into_any()
}

pub fn histogram(layout: &Layout) -> AnyView {
    let max = layout.sizes.iter().copied().max().unwrap_or(0).max(1);
    let bars = layout.sizes.iter().enumerate().map(|(bin, &count)| {
        let end = 1024_u64 << (2 * bin);
let start = if bin == 0 { 0 } else { end / 4 };
let is_last = bin + 1 == layout.sizes.len();
        let size = |bytes| format::bytes(bytes).replace(".0", "");
        let label = if is_last { format!("≥ {}", size(start)) } else { format!("< {}", size(end)) };
        let is_target = layout.target_bytes >= start && (is_last || layout.target_bytes < end);
        view! {
            <li class:target=is_target>
                <span>{label}</span>
                <div><i style:width=format!("{}%", count as f64 / max as f64 * 100.0) hidden=count == 0 /></div>
                <b>{(count > 0).then(|| format::number(count))}</b>
            </li>
        }
    });
    view! {
        <ol class="histogram">{Vec::from_iter(bars)}</ol>
        <p class="count">"Data files by size. The marked band holds the target, " {format::bytes(layout.target_bytes)}</p>
    }
    .into_any()
}
