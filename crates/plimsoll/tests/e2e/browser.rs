//! Headless Chromium, driven over WebDriver. It needs `chromium` and `chromedriver`, and no broker.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::{Served, repository, wait_until};

/// A name, a width and a device pixel ratio. Pages are opened in the last.
const SCREENS: [(&str, u32, f64); 5] = [
    ("wide", 1280, 1.0),
    ("laptop", 1024, 1.25),
    ("tablet", 800, 2.0),
    ("phone", 390, 3.0),
    ("sharp", 1280, 3.0),
];

/// It is closed when dropped.
pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    /// The address of the session, once there is one.
    url: String,
}

/// It picks a port for IPv6 and exits if another test has the same one for IPv4, so it gets a few tries.
fn start_driver() -> (Child, String) {
    let mut said = Vec::new();
    for _ in 0..3 {
        let driver = Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = driver.expect("these tests need the packages chromium and chromium-driver");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
        let mut heard = lines.by_ref().inspect(|line| said.push(line.clone()));
        let port = heard.find_map(|line| Some(line.split_once("successfully on port ")?.1.replace('.', "")));
        if let Some(port) = port {
            std::thread::spawn(move || lines.for_each(drop));
            return (driver, port);
        }
        driver.wait().unwrap();
    }
    panic!("chromedriver did not start: {said:?}");
}

impl Browser {
    /// Loads an `http://127.0.0.1` or `file://` address in a wide, light window, at a pixel ratio of 3.
    /// No other host can be reached.
    pub fn open(url: &str) -> Self {
        let (driver, port) = start_driver();
        let agent = Served::client();
        let mut browser = Self { driver, agent, url: format!("http://127.0.0.1:{port}/session") };
        let args = [
            "--headless",
            "--no-sandbox", // Chromium does not start as root without this.
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted =
            json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        let [.., (_, width, pixel_ratio)] = SCREENS;
        browser.set_window(width, pixel_ratio, "light");
        browser.devtools(
            "Page.addScriptToEvaluateOnNewDocument",
            json!({"source": include_str!("legibility.js")}),
        );
        browser.post("/url", json!({"url": url}));
        browser
    }

    /// The value of a JavaScript expression. A promise is awaited.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// The text shown by each element that matches a CSS selector. Cells of a row are parted by tabs.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.eval(&format!(r"{all}.map(found => found.innerText.replaceAll('\u00a0', ' '))"));
        serde_json::from_value(texts).unwrap()
    }

    /// The text of the first element that matches, once one does.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        let mut text = None;
        wait_until(&format!("the page has {selector}"), || {
            text = self.texts(selector).into_iter().next();
            text.is_some()
        });
        text.unwrap()
    }

    /// Until the first element that matches has this text.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, text: &str) {
        wait_until(&format!("{selector} reads `{text}`"), || self.text(selector) == text);
    }

    /// Selects the text of the first element that matches, as a reader would to copy it.
    pub fn select(&self, selector: &str) {
        self.eval(&format!("getSelection().selectAllChildren(document.querySelector({}))", json!(selector)));
    }

    /// The page's requests fail while `meanwhile` runs.
    pub fn offline<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let block = |urls: &[&str]| self.devtools("Network.setBlockedURLs", json!({"urls": urls}));
        self.devtools("Network.enable", json!({}));
        block(&["*"]);
        let result = meanwhile();
        block(&[]);
        result
    }

    /// Errors of scripts, failed requests and breaches of the page's security policy, since the last call.
    pub fn complaints(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({"type": "browser"}));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }

    /// Fails if, on any screen, light or dark, the page is wider than its window or has text that is hard to
    /// read. Saves the whole of it as `target/screenshots/NAME-wide-light.png` and so on.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        let folder = repository().join("target/screenshots");
        std::fs::create_dir_all(&folder).unwrap();
        assert_eq!(self.eval("illegible()"), json!([]), "{name}, as it was");
        for (screen, width, pixel_ratio) in SCREENS {
            for scheme in ["dark", "light"] {
                let view = format!("{name}-{screen}-{scheme}");
                self.set_window(width, pixel_ratio, scheme);
                assert_eq!(self.eval("illegible()"), json!([]), "{view}");
                assert_eq!(self.eval("document.documentElement.scrollWidth"), width, "{view} overflows");
                if ["wide", "phone"].contains(&screen) {
                    std::fs::write(folder.join(view + ".png"), self.picture(width)).unwrap();
                }
            }
        }
    }

    fn picture(&self, width: u32) -> Vec<u8> {
        let height = self.eval("document.body.offsetHeight");
        let clip = json!({"x": 0, "y": 0, "width": width, "height": height, "scale": 1});
        let picture =
            self.devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}));
        BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()
    }

    fn set_window(&self, width: u32, pixel_ratio: f64, scheme: &str) {
        let size = json!({"width": width, "height": 900, "deviceScaleFactor": pixel_ratio, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features);
        // Charts take their new size in one frame, and are drawn in the next.
        self.eval("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let mut response = self.agent.post(format!("{}{path}", self.url)).send(body.to_string()).unwrap();
        let mut answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
        assert!(response.status().is_success(), "{body}: {}", answer["value"]["message"]);
        answer["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = (self.agent.delete(&self.url).call(), self.driver.kill(), self.driver.wait());
    }
}

#[test]
fn a_chart_is_drawn_with_its_label_as_text_and_a_faulty_script_is_noticed() {
    let (sandbox, web) = (crate::harness::Sandbox::new(), repository().join("crates/plimsoll/web"));
    let [library, library_style, charts, style] =
        ["vendor/uPlot.iife.min.js", "vendor/uPlot.min.css", "charts.js", "page.css"]
            .map(|name| std::fs::read_to_string(web.join(name)).unwrap());
    let draw = "Page.chart(Page.byId('plot'), {lines: [{label: '<b>a</b>', colour: 'blue'}], y: {}}, [[1, 2], [3, 4]])";
    let page = format!(
        "<!doctype html><meta charset=utf-8><style>{library_style}{style}</style><div id=plot></div>\
         <script>{library}</script><script>{charts}</script><script>{draw}; Page.byId('absent')</script>"
    );
    let browser =
        Browser::open(&format!("file://{}", sandbox.write("a.html", page).path("a.html").display()));
    assert_eq!(browser.text(".u-series:last-child .u-label"), "<b>a</b>");
    browser.inspect("chart");
    let complaints = browser.complaints();
    assert!(matches!(&complaints[..], [only] if only.contains("the page has no #absent")), "{complaints:?}");
}

#[test]
fn text_that_is_hard_to_read_is_noticed() {
    let sandbox = crate::harness::Sandbox::new();
    let page = "<!doctype html><p style='color: #777'>faint</p><p style='color: #767676'>just enough</p>\
        <canvas width=300 height=90 style='width: 100px'></canvas><script>\
        const pen = document.querySelector('canvas').getContext('2d');\
        pen.font = '12px serif'; pen.fillText('small', 0, 40);\
        pen.font = '36px serif'; pen.fillText('whole', 0, 40); pen.fillText('long', 280, 40);</script>";
    let browser =
        Browser::open(&format!("file://{}", sandbox.write("a.html", page).path("a.html").display()));
    let faults = ["\"faint\" has a contrast of 4.48", "\"small\" is 4.0 px high", "\"long\" is cut off"];
    assert_eq!(browser.eval("illegible()"), json!(faults));
}
