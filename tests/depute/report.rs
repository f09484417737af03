//! The report, as headless Chromium sees it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::support::World;

const BROWSERS: [&str; 4] =
    ["chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"];

/// Shows the page in a frame, and returns what `probe` finds in its `page`. Nothing else may be requested.
fn inspect(world: &World, page: String, probe: &str) -> Value {
    let frame = format!(
        "<link rel=icon href='data:,'><iframe src=/page width=1300 height=900 onload='look(this.contentDocument)'>
        </iframe><script>function look(page) {{
            const all = (query) => [...page.querySelectorAll(query)];
            const loaded = page.defaultView.performance.getEntriesByType('resource').length;
            const links = all('[href], [src]').map(it => it.getAttribute('href')).filter(it => !/^(#|data:,$)/.test(it));
            fetch('/found?' + btoa(unescape(encodeURIComponent(JSON.stringify([loaded, links, {probe}])))));
        }}</script>"
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (asked, paths)) = (listener.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let Some(path) = head.collect::<String>().split(' ').nth(1).map(String::from) else { continue };
            let body = if path == "/" { &frame } else { &page };
            let _ = write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{body}");
            let _ = asked.send(path);
        }
    });
    let browser = BROWSERS.iter().find_map(|name| which::which(name).ok()).expect("`scripts/test` installs Chromium");
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --use-mock-keychain --no-proxy-server";
    let _browser = (world.program(browser).args(quiet.split_whitespace()))
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .arg(format!("--user-data-dir={}", world.root.join("browser").display()))
        .arg(format!("http://{address}/"))
        .start();
    let next = || crate::support::eventually_some("a request from the browser", || paths.try_recv().ok());
    assert_eq!([next(), next()], ["/", "/page"]);
    let found = next();
    let found = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, found.strip_prefix("/found?").expect(&found));
    let (loaded, links, found): (u32, Value, Value) = serde_json::from_slice(&found.unwrap()).unwrap();
    assert_eq!((loaded, links), (0, json!([])));
    found
}

#[test]
fn a_childs_markup_and_escapes_stay_text() {
    let world = World::with_repo();
    let markup = "</pre></title>\"'><img src=/image><script src=/script></script>&amp;";
    let finding = json!({"severity": "minor", "file": markup, "issue": markup, "fix": markup});
    let verdict = json!({"verdict": "approve", "summary": markup, "findings": [finding]});
    let judge = json!(format!("say {verdict}"));
    world.configure(&format!("[profiles.judge]\nengine = 'scripted'\nsystem_prompt = {judge}"));
    let script = format!("say {markup}\x1b[31m\nwrite <b>.txt {markup}\nusage 1000 200 0.25");
    world.in_checkout("a", &["--verify", "cat *.txt", "--judge", "judge", "--model", "<img>"], &script);

    let probe = "{
        elements: all('img, script').length,
        texts: all('#a pre').map(it => it.textContent),
        findings: all('td code').map(it => it.parentNode.textContent),
        gates: all('#a h3 .tag').map(it => it.textContent),
        facts: all('dd').map(it => it.textContent),
        bars: all('.lane .Working').map(it => it.offsetWidth > 0),
    }";
    let found = inspect(&world, world.depute(["report", "a"]).ok().stdout, probe);
    assert_eq!(found["elements"], 0);
    assert_eq!(found["texts"][1], format!("{markup}\\u{{1b}}[31m"));
    assert_eq!(found["texts"][2], format!("$ cat *.txt\n{markup}\n(pass)"));
    assert!(found["texts"][3].as_str().unwrap().starts_with("<b>.txt"), "{found:#}");
    assert_eq!(found["findings"], json!([format!("{markup} {markup}Fix: {markup}")]));
    assert_eq!(found["gates"], json!(["ok", "✓ verify", "✓ review"]));
    assert_eq!((&found["facts"][1], &found["bars"]), (&json!("$0.25"), &json!([true, true])));
}

#[test]
fn it_goes_where_it_is_told_and_a_huge_diff_is_cut() {
    let world = World::with_repo();
    world.in_checkout("a", &[], "run seq 1000000 > numbers");
    let file = world.dir.join("depute-a.html");
    assert_eq!(world.depute(["report", "a", "--json"]).ok().json(), json!({"name": "a", "file": file}));
    world.depute(["report", "a", "-o", "page.html"]).ok();
    let page = world.read("page.html");
    assert!(page.len() < 2 << 20 && page.contains("The rest is in <code>depute diff a"), "{}", page.len());
    world.work("c", &[], "fail auth").run().exits(1);
    world.depute(["report", "c"]).ok().stdout_has(">failed: auth<");
    world.depute(["report", "a", "-o", "no/such/page.html"]).refused("cannot write");
    world.depute(["report", "b", "-o", "page.html"]).refused("no run named");
    assert_eq!(world.read("page.html"), page);
}

#[test]
fn a_child_writes_one_only_where_it_may_write() {
    let world = World::with_repo();
    let script = "run depute report a -o inside.html\nshow depute report a -o ../outside.html 2>&1";
    let record = world.in_place("a", &[], script);
    assert!(record["answer"].as_str().unwrap().contains("beyond its parent's access"), "{record:#}");
    assert!(world.read("inside.html").contains("running") && !world.root.join("outside.html").exists());
}

#[test]
fn a_best_of_n_has_its_diffs_side_by_side_and_counts_its_spend_once() {
    let world = World::with_repo();
    let script = "run echo $DEPUTE_NAME > who\nusage 100 10 0.25";
    world.in_place("b", &["--n", "2", "--verify", "grep b-2 who", "--verify-fixups", "0"], script);
    world.depute(["select", "b"]).ok();
    let probe = "{
        sides: all('.sides .card').map(it => [it.className, it.querySelector('.Added').textContent]),
        rows: new Set(all('.sides .card').map(it => it.offsetTop)).size,
        cost: all('dd')[1].textContent,
        meters: all('.meter i').map(it => it.style.width),
    }";
    let sides = [["card", "+b-1"], ["card winner", "+b-2"]];
    let found = inspect(&world, world.depute(["report", "b"]).ok().stdout, probe);
    assert_eq!(found, json!({"sides": sides, "rows": 1, "cost": "$0.50", "meters": ["100%", "50%", "50%"]}));
}

#[test]
fn a_plan_has_its_graph() {
    let world = World::with_repo();
    let nodes = [("last", "'left', 'right', 'first'", "say"), ("first", "", "say")];
    let nodes = nodes.into_iter().chain([("left", "'first'", "fail auth"), ("right", "'first'", "say")]);
    let node = |(name, after, step)| format!("[[nodes]]\nname = '{name}'\nafter = [{after}]\nprompt = '{step} it'\n");
    let defaults = "[defaults]\nprofile = 'scripted'\nrole = 'research'\n".to_owned();
    world.write("p.toml", defaults + &nodes.map(node).collect::<String>());
    world.depute(["plan", "run", "p.toml"]).exits(1);
    let probe = "{
        edges: all('svg path').length,
        boxes: all('svg g').sort((a, b) => a.getCTM().e - b.getCTM().e)
            .map(it => [...it.querySelectorAll('text')].map(it => it.textContent)),
    }";
    let boxes = [["first", "ok"], ["left", "auth"], ["right", "ok"], ["last", "dependency"]];
    let found = inspect(&world, world.depute(["report", "p"]).ok().stdout, probe);
    assert_eq!(found, json!({"edges": 5, "boxes": boxes}));
}
