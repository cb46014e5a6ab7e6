"""The example report: the demo's regression case, with a picture of its first screen."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import trueup
from analysis import harness


def main() -> None:
    folder = harness.parser(__doc__).parse_args().out.resolve() / "example"
    with tempfile.TemporaryDirectory() as scratch:
        page = trueup.report(trueup.demo(scratch)["fertility"], folder / "report.html")
        if browser := shutil.which("chromium"):
            off = "gpu quic background-networking component-update sync"
            flags = ["--headless", "--no-first-run", "--hide-scrollbars", "--window-size=1040,1080"]
            flags += [f"--disable-{name}" for name in off.split()]
            flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
            flags += [f"--user-data-dir={Path(scratch) / 'profile'}"]
            picture = f"--screenshot={folder / 'report.png'}"
            subprocess.run(
                [browser, *flags, picture, page.as_uri()], check=True, capture_output=True
            )


if __name__ == "__main__":
    main()
