//! The page of `plimsoll tune --html`, in Chromium, held to what the command prints and to a job's summary.

use serde_json::Value;

use crate::browser::Browser;
use crate::harness::{Sandbox, repository};

/// The page, the report as it was printed, and its figures.
fn tune(sandbox: &Sandbox, args: &str) -> (Browser, String, Value) {
    let printed = sandbox.run(&format!("tune {args} --html page.html")).ok().stdout;
    let figures = serde_json::from_str(&sandbox.run(&format!("tune {args} --json")).ok().stdout).unwrap();
    (Browser::open(&format!("file://{}", sandbox.path("page.html").display())), printed, figures)
}

fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// How many pixels of a chart have one of the page's colours.
fn pixels(browser: &Browser, chart: &str, colour: &str) -> u64 {
    let count = format!(
        "(canvas => {{
           const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext('2d');
           copy.drawImage(canvas, 0, 0);
           const {{ data }} = copy.getImageData(0, 0, canvas.width, canvas.height);
           const [r, g, b] = Page.style('{colour}').match(/\\w\\w/g).map(hex => parseInt(hex, 16));
           return new Uint32Array(data.buffer).filter(pixel => pixel === (255 << 24 | b << 16 | g << 8 | r) >>> 0).length;
         }})(document.querySelector('#{chart} canvas'))"
    );
    browser.eval(&count).as_u64().unwrap()
}

#[test]
fn the_page_shows_the_figures_that_the_command_prints() {
    let sandbox = Sandbox::new();
    sandbox.write("flights.csv", std::fs::read(repository().join("examples/flights/flights.csv")).unwrap());
    let (browser, printed, figures) =
        tune(&sandbox, "flights.csv --time scheduled --arrival departed --key carrier --late-rate 1%");

    let rows = browser.eval(
        "[...document.querySelectorAll('.scrolls tbody tr')].map(row =>
           [row.querySelector('span').firstChild, ...row.querySelectorAll('.number, small')]
             .sort((a, b) => (a.nodeName === 'SMALL') - (b.nodeName === 'SMALL')).map(cell => cell.textContent).join(' '))",
    );
    let rows: Vec<String> = serde_json::from_value(rows).unwrap();
    assert_eq!(rows.len(), figures["policies"].as_array().unwrap().len() + 2);
    let sentences =
        browser.texts("#headline, #notes p, #legend, #advice p, #advice pre, #causes p:last-child");
    for shown in rows.iter().chain(&sentences) {
        assert!(words(&printed).contains(&words(shown)), "`{shown}` is not in:\n{printed}");
    }
    assert_eq!(browser.text("#advice pre"), figures["watermark"]);

    let tiles = browser.texts(".figure > b");
    let late_percent: f64 = tiles[2].trim_end_matches('%').parse().unwrap();
    assert_eq!(tiles[0].replace(',', ""), figures["rows"].to_string());
    assert!((late_percent / 100.0 / figures["adaptive"]["late_share"].as_f64().unwrap() - 1.0).abs() < 0.01);

    let job = sandbox.job(&format!(
        "CREATE TABLE t (scheduled TIMESTAMP(3), departed TIMESTAMP(3), {})
         WITH ('connector' = 'filesystem', 'path' = 'flights.csv', 'format' = 'csv');
         SELECT scheduled, departed FROM t ORDER BY scheduled;",
        browser.text("#advice pre")
    ));
    let summary = job.ok().summary;
    assert_eq!(tiles[0].replace(',', ""), summary["rows_in"].to_string());
    assert_eq!(browser.texts("#policies .suggested td")[2], summary["tables"][0]["behind"].to_string());

    let timeline = "JSON.parse(Page.byId('report').textContent).timeline";
    let above =
        format!("(t => t.lag_ms.filter((lag, at) => lag > (t.wait_ms[at] ?? Infinity)).length)({timeline})");
    assert_eq!(
        browser.eval(&above),
        figures["adaptive"]["late"],
        "the rows above the line are the late ones"
    );
    for (chart, colour) in [("timeline", "blue"), ("timeline", "red"), ("curve", "amber"), ("curve", "blue")]
    {
        assert!(pixels(&browser, chart, colour) > 50, "{chart} has no {colour}");
    }
    browser.inspect("tune");
    assert_eq!(browser.eval("performance.getEntriesByType('resource').length"), 0);
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn a_name_from_the_input_stays_text() {
    let (sandbox, name) = (Sandbox::new(), "</script><!--<i>{data}</i>");
    let row = |second: u32| if second == 90 { format!("1,{name}\n") } else { format!("{second},plain\n") };
    sandbox.write("in.csv", "ts,id\n".to_owned() + &(1..100).map(row).collect::<String>());
    let (browser, ..) = tune(&sandbox, "in.csv --time ts --key id");
    assert!(browser.text("#causes").contains(&format!("from {name} (1 of its 1)")));
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
fn a_single_row_makes_a_page() {
    let sandbox = Sandbox::new();
    let (browser, ..) = tune(sandbox.write("in.csv", "ts,id\n5,a\n"), "in.csv --time ts");
    assert_eq!(browser.texts("canvas").len(), 2);
    assert_eq!(browser.complaints(), [""; 0]);
}
