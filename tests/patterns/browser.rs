//! Headless Chromium, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::common::Sandbox;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run \
                     --disable-background-networking --disable-component-update --disable-sync \
                     --user-data-dir=profile --remote-debugging-pipe";

/// A browser with one page open.
pub struct Browser {
    child: Child,
    output: BufReader<ChildStdout>,
    session: Value,
    commands: u64,
    visits: usize,
    events: Vec<Value>,
}

impl Browser {
    pub fn open(sandbox: &Sandbox, file: &str) -> Self {
        let as_root = if nix::unistd::geteuid().is_root() {
            "--no-sandbox"
        } else {
            ""
        };
        let mut command = sandbox.command(&format!(
            "exec chromium {FLAGS} {as_root} 3<&0 4>&1 >browser.log 2>&1 </dev/null"
        ));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self {
            child,
            output,
            session: Value::Null,
            commands: 0,
            visits: 0,
            events: Vec::new(),
        };

        let blank = json!({"url": "about:blank"});
        let target = browser.send("Target.createTarget", blank)["targetId"].take();
        let attachment = json!({"targetId": target, "flatten": true});
        browser.session = browser.send("Target.attachToTarget", attachment)["sessionId"].take();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.send(&format!("{domain}.enable"), json!({}));
        }
        browser.send(
            "Emulation.setFocusEmulationEnabled",
            json!({"enabled": true}),
        );
        browser.resize(1400);
        browser.visit(sandbox, file);
        browser
    }

    pub fn visit(&mut self, sandbox: &Sandbox, file: &str) {
        let url = format!("file://{}", sandbox.path(file).display());
        self.visits += 1;
        self.send("Page.navigate", json!({"url": url}));
        crate::common::eventually("the page loads", || {
            self.run("location.href + document.readyState") == format!("{url}complete")
        });
    }

    /// Returns once the page has been drawn at that width.
    pub fn resize(&mut self, width: u32) {
        let window =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.send("Emulation.setDeviceMetricsOverride", window);
        self.run("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    /// `light` or `dark`.
    pub fn prefer_scheme(&mut self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.send("Emulation.setEmulatedMedia", features);
    }

    /// Presses keys in turn, as a keyboard does, so that the browser's own actions follow too. They
    /// are single letters or have the DOM's names, with spaces between.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = match key {
                "Tab" => (9, ""),
                "Enter" => (13, "\r"),
                "Escape" => (27, ""),
                "End" => (35, ""),
                "Home" => (36, ""),
                "ArrowLeft" => (37, ""),
                "ArrowUp" => (38, ""),
                "ArrowRight" => (39, ""),
                "ArrowDown" => (40, ""),
                letter => (0, letter),
            };
            for (kind, text) in [("keyDown", text), ("keyUp", "")] {
                let event = json!({
                    "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text
                });
                self.send("Input.dispatchKeyEvent", event);
            }
        }
    }

    pub fn has_focus(&mut self, selector: &str) -> bool {
        self.run(&format!("document.activeElement.matches({selector:?})")) == true
    }

    pub fn send(&mut self, method: &str, params: Value) -> Value {
        self.commands += 1;
        let mut command = json!({"id": self.commands, "method": method, "params": params});
        if !self.session.is_null() {
            command["sessionId"] = self.session.clone();
        }
        write!(self.child.stdin.as_ref().unwrap(), "{command}\0").unwrap();
        loop {
            let bytes = self
                .output
                .by_ref()
                .split(0)
                .next()
                .expect("Chromium has ended")
                .unwrap();
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.commands {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn run(&mut self, script: &str) -> Value {
        let mut outcome = self.send(
            "Runtime.evaluate",
            json!({"expression": script, "returnByValue": true, "awaitPromise": true}),
        );
        assert!(outcome["exceptionDetails"].is_null(), "{script}: {outcome}");
        outcome["result"]["value"].take()
    }

    /// With the mouse, as a user would.
    pub fn click(&mut self, selector: &str) {
        let middle = self.run(&format!(
            "(target => {{
                target.scrollIntoView({{block: 'center'}});
                const box = target.getBoundingClientRect();
                return {{x: box.x + box.width / 2, y: box.y + box.height / 2}};
            }})(document.querySelector({selector:?}))"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({
                "type": kind, "x": middle["x"], "y": middle["y"], "button": "left", "clickCount": 1
            });
            self.send("Input.dispatchMouseEvent", event);
        }
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.run(&format!("document.querySelector({selector:?}).textContent"))
            .as_str()
            .unwrap()
            .into()
    }

    /// No error or message so far, and no request but for the pages that were visited.
    pub fn assert_quiet(&mut self) {
        self.run("0");
        let of_kind = |method: &'static str| {
            let events = self.events.iter();
            events.filter(move |event| event["method"] == method)
        };
        let noise = [
            "Log.entryAdded",
            "Runtime.consoleAPICalled",
            "Runtime.exceptionThrown",
            "Page.javascriptDialogOpening",
        ];
        assert_eq!(noise.into_iter().flat_map(of_kind).next(), None);
        let urls = of_kind("Network.requestWillBeSent")
            .map(|event| event["params"]["request"]["url"].as_str().unwrap());
        assert_eq!(
            urls.filter(|url| !url.starts_with("data:")).count(),
            self.visits
        );
    }

    pub fn count(&mut self, selector: &str) -> u64 {
        self.run(&format!("document.querySelectorAll({selector:?}).length"))
            .as_u64()
            .unwrap()
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe closes.
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}
