//! The HTML page, in Chromium.

use std::process::Command;

use serde_json::{Value, json};
use tracer::model::{Cause, Incident, Record};

use crate::job::Job;
use crate::samples;

/// Runs `script` once the page is ready, and returns what it pushed to `seen`.
fn browse(job: &Job, script: &str) -> Value {
    let saved = job.save();
    saved.text("report job.trace --html page.html");
    let page = std::fs::read_to_string(saved.path("page.html")).unwrap();
    assert!(!page.contains("onerror"));
    let probe = format!(
        "<script>const seen = []; ready.then(() => {{ {script} }}).catch((e) => seen.push(String(e)))
         .then(() => {{ console.log('seen:' + encodeURIComponent(JSON.stringify(seen)) + ':'); }})</script>"
    );
    std::fs::write(saved.path("page.html"), page + &probe).unwrap();
    let flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --user-data-dir=profile \
                 --enable-logging=stderr --window-size=1200,900 --remote-debugging-pipe";
    let mut shell = Command::new("sh");
    // The browser lives for as long as its control pipe, which is our end of standard input.
    shell
        .args(["-c", &format!("exec chromium {flags} page.html 3<&0 4>/dev/null")])
        .current_dir(saved.path(""));
    let browser = tracer_tests::Process::spawn(&mut shell);
    let line = browser.expect_stderr("seen:");
    browser.finish();
    let encoded = line.split("seen:").nth(1).unwrap().split(':').next().unwrap();
    let mut parts = encoded.split('%');
    let mut bytes = parts.next().unwrap().as_bytes().to_vec();
    for part in parts {
        bytes.push(u8::from_str_radix(&part[..2], 16).unwrap());
        bytes.extend(part[2..].bytes());
    }
    serde_json::from_slice(&bytes).unwrap()
}

#[test]
fn the_page_drags_searches_zooms_and_sorts() {
    let script = r#"
        const all = (selector) => [...document.querySelectorAll(selector)];
        const press = (selector, text) => all(selector).find((one) => one.textContent.startsWith(text)).click();
        const note = (id) => seen.push(byId(id).textContent);
        seen.push(all("h1")[0].textContent);
        note("total");
        byId("search").value = "REMEMBER";
        byId("search").oninput();
        note("matched");
        press('#flame div', "load");
        seen.push(all('#flame div').map((frame) => frame.textContent));
        const box = byId("timeline").getBoundingClientRect();
        for (const [type, share] of [["pointerdown", 0.2], ["pointerup", 0.4]]) {
          const clientX = box.left + AXIS + share * (box.width - AXIS);
          byId("timeline").dispatchEvent(new PointerEvent(type, { clientX, bubbles: true }));
        }
        note("total");
        for (const view of ["allocated", "wall"]) press('#views button', view), note("total");
        press("th", "Allocated");
        seen.push(all("td")[0].textContent);
    "#;
    let expected = json!([
        "Leaking 20.0 MiB/s, 100.0 MiB so far, from aten::mm in remember (train.py:20).",
        "live: 108.0 MiB",
        "100.0 MiB (92.6%) matched",
        ["all", "main", "load"],
        "live: 50.0 MiB",
        "allocated: 60.0 MiB",
        "wall: 2 s",
        "aten::add",
    ]);
    assert_eq!(browse(&samples::training(), script), expected);
}

#[test]
fn hostile_names_are_text_on_the_page() {
    let script = "seen.push(document.images.length, document.querySelector('td').textContent)";
    assert_eq!(browse(&samples::hostile(), script), json!([0, samples::HOSTILE]));
}

#[test]
fn a_crash_is_on_the_page_however_many_dumps_came_first() {
    let mut job = samples::training();
    for cause in [Cause::Dump; 64].into_iter().chain([Cause::Crash]) {
        job.add(Record::Incident(Box::new(Incident { cause, ..Incident::default() })));
    }
    let script = "seen.push(document.querySelector('h1').textContent, document.body.innerText.includes('15 more incidents'),
        [0.4, 12, 75, 4000].map(roundTime))";
    assert_eq!(
        browse(&job, script),
        json!(["job (pid 100) crashed with a signal", true, [0.5, 20, 120, 7200]])
    );
}
