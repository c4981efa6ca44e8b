"""Both pages work in Firefox too. It has no driver here, so the page reports on itself."""

import json
import shutil

import minitransformer as mt
from minitransformer import explain

from ..devices import missing
from ..helpers import SMALL, spawn

PROGRAM = shutil.which("firefox") or shutil.which("firefox-esr")
REPORT = """<script>
onerror = (message) => dump(`fails: ${message}\\n`);
onload = () => {
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "%s", bubbles: true }));
  dump(`shows: ${document.querySelector("%s").textContent}\\n`);
};
</script>"""
# It prints what `dump` is given, and stays off the network.
PREFERENCES = {"browser.dom.window.dump.enabled": True, "network.dns.disabled": True}


def test_both_pages_open_and_follow_a_key(tmp_path):
    if not PROGRAM:
        missing("needs a browser: put firefox on the path")
    model, ids = mt.LanguageModel(mt.Config(vocab_size=9, **SMALL)), [1, 2, 3]
    pages = {
        ("ArrowRight", "#count"): explain.explore(lambda: model.loss([ids], [ids])),
        ("ArrowLeft", "#next-about"): explain.explore(model, ids),
    }
    for i, (report, page) in enumerate(pages.items()):
        html = page._html().replace("<body>", "<body>" + REPORT % report)
        (tmp_path / f"{i}.html").write_text(html, "utf-8")
    (tmp_path / "both.html").write_text(
        '<iframe src="0.html"></iframe><iframe src="1.html"></iframe>'
    )
    (profile := tmp_path / "profile").mkdir()
    lines = [f'user_pref("{name}", {json.dumps(x)});\n' for name, x in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    flags = "--headless", "--profile", profile, "--screenshot", tmp_path / "page.png"
    out = spawn(
        [PROGRAM, *flags, (tmp_path / "both.html").as_uri()], {"HOME": str(tmp_path)}, text=True
    ).stdout
    assert (
        "shows: 2 of " in out
        and "shows: After 2, the model expects" in out
        and "fails: " not in out
    )
