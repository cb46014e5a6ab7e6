"""The example report: the demo's regression case, with a picture of its first screen."""

import tempfile

import trueup
from analysis import browser, harness


def main() -> None:
    folder = harness.parser(__doc__).parse_args().out.resolve() / "example"
    with tempfile.TemporaryDirectory() as scratch:
        page = trueup.report(trueup.demo(scratch)["fertility"], folder / "report.html")
    if browser.CHROMIUM:
        picture = f"--screenshot={folder / 'report.png'}"
        browser.open_page(page, "--hide-scrollbars", "--window-size=1040,1080", picture)


if __name__ == "__main__":
    main()
