"""What a user installs, built outside the checkout, passes the walk-through."""

import shutil

from checks import walkthrough
from harness import install
from harness.run import Run

BUILD_SECONDS = 3600
# Kept between runs, so that the dependencies are compiled once.
TARGET = install.CACHE / "install"


def from_archive(run: Run) -> None:
    packed = run.path("package")
    options = ["--locked", "--no-verify", "--allow-dirty", "--target-dir", packed]
    run.spawn("package", "cargo", "package", *options, cwd=install.ROOT).finish(BUILD_SECONDS)
    [archive] = (packed / "package").glob("*.crate")
    shutil.unpack_archive(archive, run.folder, "gztar")
    _install_and_walk(run, "--path", run.folder / archive.stem)


def from_git(run: Run) -> None:
    """Installs the last commit, without any changes made since."""
    _install_and_walk(run, "--git", install.ROOT.as_uri(), "klamm")


def _install_and_walk(run: Run, *source: object) -> None:
    root = run.path("root")
    options = ["--locked", "--debug", "--root", root, "--target-dir", TARGET]
    run.spawn("install", "cargo", "install", *options, *source).finish(BUILD_SECONDS)
    walkthrough.one_node(run, root / "bin" / "klamm")
