//! The page's look, light and dark.

pub const STYLE: &str = "
:root { color-scheme: light dark; --ink: #1d2330; --soft: #626b7c; --page: #f6f7f9; --card: #fff; --rule: #e1e4ea;
  --ok: #17753b; --error: #c0302b; --blocked: #b06d00; --running: #3b6fd4; --queued: #6c7586; --gates: #8a63c9 }
@media (prefers-color-scheme: dark) { :root { --ink: #e3e6ec; --soft: #99a1b0; --page: #14171c; --card: #1c2027;
  --rule: #303642; --ok: #5cc583; --error: #f2827c; --blocked: #e3b04b; --running: #76a2f5; --queued: #99a1b0;
  --gates: #b597e8 } }
* { box-sizing: border-box }
body { margin: 0 auto; padding: 28px 24px; max-width: 1280px; background: var(--page); color: var(--ink);
  font: 14px/1.5 system-ui, 'Liberation Sans', sans-serif; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 24px } h2 { margin: 24px 0 8px; font-size: 15px } h3 { margin: 0; font-size: 14px }
p { margin: 4px 0 } a { color: inherit; text-decoration: none } a:hover { text-decoration: underline }
.soft, th, dt, summary, footer { color: var(--soft); font-weight: normal }
.ok, .Added { --tone: var(--ok) } .error, .Removed { --tone: var(--error) } .Gates { --tone: var(--gates) }
.blocked, .Blocked { --tone: var(--blocked) } .running, .Working { --tone: var(--running) }
.queued, .Queued { --tone: var(--queued) }
.tag { padding: 1px 8px; border-radius: 9px; font-size: 12px; font-weight: 600; white-space: nowrap;
  vertical-align: middle; color: var(--tone); background: color-mix(in srgb, var(--tone) 13%, transparent) }
p.error, p.blocked { color: var(--tone) }
dl { display: flex; flex-wrap: wrap; gap: 8px 40px; margin: 14px 0 0 } dt { font-size: 12px }
dd { margin: 0; font-size: 17px; font-weight: 600 }
.card { padding: 12px 16px; margin-bottom: 10px; background: var(--card); border: 1px solid var(--rule);
  border-radius: 8px; overflow-x: auto }
table { width: 100%; border-collapse: collapse } th { font-size: 12px; text-align: left }
th, td { padding: 4px 16px 4px 0; vertical-align: baseline } tr + tr td { border-top: 1px solid var(--rule) }
th:last-child, td:last-child { padding-right: 0 }
th, .runs td, .tight { white-space: nowrap } .tight { width: 1% } .wide { width: 60%; min-width: 160px }
.axis { display: flex; justify-content: space-between }
.lane { position: relative; height: 10px } .lane i { position: absolute; height: 100%; min-width: 1px }
.lane i, .key i { background: var(--tone); border-radius: 2px } i.Queued { opacity: .25 }
.meter { display: inline-block; width: 64px; height: 6px; margin-right: 8px; background: var(--rule) }
.key { margin-top: 8px; font-size: 12px } .key i { display: inline-block; width: 9px; height: 9px; margin: 0 5px 0 14px }
svg { display: block } svg rect { fill: var(--card); stroke: var(--tone); stroke-width: 1.5 }
svg path { fill: none; stroke: var(--queued); stroke-width: 1.5 } svg text { fill: var(--ink); font-size: 13px }
svg text + text { fill: var(--tone); font-size: 12px }
.sides { display: grid; grid-auto-flow: column; grid-auto-columns: minmax(340px, 1fr); gap: 10px; overflow-x: auto }
.winner { border-color: var(--ok) } summary { cursor: pointer; margin-top: 6px }
pre, code { font: 12px/1.5 ui-monospace, Menlo, 'DejaVu Sans Mono', monospace; tab-size: 4 }
pre { margin: 6px 0 0; white-space: pre-wrap; max-height: 560px; overflow-y: auto } pre span { display: block }
.Added, .Removed { background: color-mix(in srgb, var(--tone) 13%, transparent) } .Hunk { color: var(--soft) }
.File { font-weight: bold; border-top: 1px solid var(--rule); margin-top: 6px; padding-top: 6px }
footer { margin-top: 24px; font-size: 12px } @media print { pre { max-height: none } }
";
