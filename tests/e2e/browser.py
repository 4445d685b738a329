"""Open a page in Chromium, and ask it questions."""

import html
import json
import re
import shutil
import tempfile
from pathlib import Path

from helpers import run

_ASK = """<script>
const settle = () => new Promise((done) => setTimeout(done, 50));
const click = async (selector) => {
  const event = new MouseEvent("click", { bubbles: true, cancelable: true });
  document.querySelector(selector).dispatchEvent(event);
  await settle();
};
(async () => { await settle(); %s; return %s; })()
  .catch((error) => ({ error: String(error) }))
  .then((answer) => { document.body.dataset.answer = JSON.stringify(answer); });
</script>"""


def in_browser(page: Path, expression: str, steps: str = ""):
    """The value of a JavaScript expression, after `steps`. These may `await click(selector)`."""
    assert shutil.which("chromium"), "Chromium is missing; tools/setup test installs it"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = Path(folder, "page.html")
        copy.write_text(page.read_text() + _ASK % (steps, expression))
        done = run(
            *("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--window-size=1400,900"),
            *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
            *(
                f"--user-data-dir={folder}",
                "--virtual-time-budget=5000",
                "--dump-dom",
                copy.as_uri(),
            ),
        )
    answer = re.search(r'data-answer="([^"]*)"', done.stdout)
    assert answer, done.stderr
    return json.loads(html.unescape(answer[1]))
