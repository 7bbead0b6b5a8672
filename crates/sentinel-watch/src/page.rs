//! The status page. It has no script: the browser fetches it again each second. `html!` escapes all
//! that it is given.

use base64::prelude::{BASE64_STANDARD, Engine};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sentinel_stream::{Record, Shape};
use serde_json::{Number, Value};

use crate::board::{Board, Sample};
use crate::picture::Picture;

const STYLE: &str = "
:root { color-scheme: light dark; --rate: #2b7bd6; --loss: #d6452b; --faint: #8884 }
body { font: 14px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 1.2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem; margin: 0 0 1rem }
h2 { font-size: 1rem; margin: 0 0 .3rem; display: flex; justify-content: space-between }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 1.2rem 2rem }
img { width: 100%; max-height: 440px; object-fit: contain; image-rendering: pixelated; background: #000 }
svg { width: 100%; height: 150px; border-bottom: 1px solid var(--faint); border-top: 1px dashed var(--faint) }
polygon { fill: currentColor; fill-opacity: .75 }
p { margin: .2rem 0 .9rem; opacity: .75; display: flex; justify-content: space-between; gap: 1rem }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
td { border-top: 1px solid var(--faint); padding: .1rem 0; overflow-wrap: anywhere }
td + td { text-align: right }
.rate { color: var(--rate) } .loss { color: var(--loss) }
";

/// The newest image.
pub struct Shown {
    pub record: Record,
    pub shape: Shape,
    pub picture: Picture,
}

pub fn render(board: &Board, shown: Option<&Shown>) -> String {
    let (history, counters) = (board.history(), board.counters());
    let causes = board.subject.causes(&counters);
    let is_cause = |name: &str| causes.iter().any(|(cause, _)| cause == name);
    let numbers = counters.flatten().into_iter().filter(|(_, number)| number.as_f64() != Some(0.0));
    let settings = board.subject.settings.iter().filter(|(_, value)| **value != false);
    let title = board.subject.title;
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="refresh" content="1";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (title) }
                main {
                    section { (image(shown)) }
                    section {
                        (chart("Rate", "rate", &history, |sample| sample.images))
                        (chart("Loss", "loss", &history, |sample| sample.lost))
                    }
                    section {
                        h2 { "Counters that are not zero" a href="metrics" { "metrics" } }
                        table { @for (name, number) in numbers {
                            tr .loss[is_cause(&name)] { td { (name) } td { (figure(&number)) } }
                        } }
                    }
                    section {
                        h2 { "Settings" }
                        table { @for (name, value) in settings { tr { td { (name) } td { (text(value)) } } } }
                    }
                }
            }
        }
    };
    page.into_string()
}

fn image(shown: Option<&Shown>) -> Markup {
    html! {
        @if let Some(Shown { record, shape, picture: Picture { png, range: [black, white] } }) = shown {
            h2 { "Image " (record.sequence) ", run " (record.facts.run) a href="image.png" { "image.png" } }
            // Within the page, it appears together with the rest and does not flicker.
            img alt="The newest image" src={ "data:image/png;base64," (BASE64_STANDARD.encode(png)) };
            p { span { (shape) } span { "black " (black) ", white " (white) } }
        } @else {
            h2 { "No image has come yet" }
        }
    }
}

/// The images in each second that `count` counts, with now at the right.
fn chart(title: &str, class: &str, history: &[Sample], count: fn(&Sample) -> u64) -> Markup {
    let span = Board::HISTORY.as_secs_f64();
    let steps = Vec::from_iter(history.array_windows().map(|[from, to]| {
        let rate =
            count(to).saturating_sub(count(from)) as f64 / (to.time - from.time).as_secs_f64();
        ([from, to].map(|sample| span - sample.time.elapsed().as_secs_f64()), rate)
    }));
    let peak = steps.iter().map(|&(_, rate)| rate).fold(0.0, f64::max);
    let points = steps.iter().map(|([from, to], rate)| {
        let top = 100.0 - 100.0 * rate / peak.max(f64::MIN_POSITIVE);
        format!("{from:.1},100 {from:.1},{top:.1} {to:.1},{top:.1} {to:.1},100 ")
    });
    let now = steps.last().map_or(0.0, |&(_, rate)| rate);
    html! {
        h2 { (title) span .(class) { (format!("{now:.0} images/s")) } }
        svg .(class) viewBox={ "0 0 " (span) " 100" } preserveAspectRatio="none" role="img" aria-label=(title) {
            polygon points=(String::from_iter(points)) {}
        }
        p { span { (span) " s ago" } span { (format!("peak {peak:.0} images/s")) } span { "now" } }
    }
}

fn figure(number: &Number) -> String {
    number
        .as_f64()
        .filter(|_| number.is_f64())
        .map_or(number.to_string(), |real| format!("{real:.2}"))
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
