"""How soon the explorer's page is up to date after a change, for default XGBoost.

The server is a process of its own on loopback, and the page runs in the system's Chromium. A change
gives one feature of a row the value that another row has. Its time runs from the input's event to
the first frame after a part has its answer. Conditions that take long to widen come twice: first
narrow, and then as wide as they go.
"""

import shutil

import numpy as np
import xgboost
from playwright.sync_api import sync_playwright

from benchmarks import common
from benchmarks.service import server

PARTS = {
    **{name: f"#{name}[aria-busy=false]" for name in ("decision", "scale", "strongest")},
    "the whole page": "body:not(:has([aria-busy=true]))",
    "and with the widest conditions": "body:not(:has([aria-busy=true], .draft))",
}
IDLE = "body:has(#decision p):not(:has([aria-busy=true], .draft))"
TIMED = """async ([input, text, selectors]) => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const start = performance.now();
  const time = async (selector) => {
    await new Promise((done) => {
      const check = () => document.querySelector(selector) && done(observer.disconnect());
      const observer = new MutationObserver(check);
      observer.observe(document.body, { attributeFilter: ["aria-busy"], subtree: true });
    });
    await painted();
    return performance.now() - start;
  };
  input.value = text;
  input.dispatchEvent(new Event("change"));
  return Promise.all(selectors.map(time));
}"""


def changes(page, address, X, count):
    """The milliseconds that each part takes, for each change."""
    rng = np.random.default_rng(0)
    for at in rng.integers(len(X), size=count):
        name = rng.choice(X.columns[X.nunique() > 1])
        value = rng.choice(X[name][X[name].notna() & (X[name] != X[name].iloc[at])])
        page.goto(f"{address}#row={at}&vary={name}", timeout=120_000)
        page.wait_for_selector(IDLE)
        field = page.locator("#fields").get_by_label(name, exact=True)
        # A level may be shown in quotes.
        options = [text for text in field.locator("option").all_inner_texts() if text]
        text = next((text for text in options if text.strip("'") == str(value)), str(value))
        yield page.evaluate(TIMED, [field.element_handle(), text, list(PARTS.values())])


def main():
    parser = common.options(__doc__)
    parser.add_argument("--changes", type=int, default=100)
    arguments = parser.parse_args()
    for dataset in common.load(arguments, ["adult"]):
        X = dataset.X.astype(dict.fromkeys(dataset.X.select_dtypes(exclude="number"), "category"))
        model = xgboost.XGBClassifier(enable_categorical=True, n_jobs=1).fit(X, dataset.y)
        with server(model, X) as (port, _), sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            times = np.array(list(changes(page, f"http://127.0.0.1:{port}/", X, arguments.changes)))
        common.print_table(
            [
                {
                    dataset.name: part,
                    "median, ms": np.median(each),
                    "9 in 10 within, ms": np.quantile(each, 0.9),
                    "within 100 ms": f"{np.mean(each <= 100):.0%}",
                }
                for part, each in zip(PARTS, times.T, strict=True)
            ]
        )


if __name__ == "__main__":
    main()
