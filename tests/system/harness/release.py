"""The sources and the build of release 0.1, taken from git history."""

import os
import subprocess
from pathlib import Path

from harness.environment import BUILD_DIRECTORY

RELEASE_COMMIT = "9a2e88976f96dcb2923ebf4fd5f446ea5b63b77f"
SOURCE_DIRECTORY = Path(__file__).parents[3]


def run_build_step(*command, **options):
    """Returns the stdout of `command` as bytes. There is no timeout, because a step may compile the daemon."""
    result = subprocess.run(command, capture_output=True, **options)
    assert result.returncode == 0, f"{command} failed:\n{(result.stdout + result.stderr)[-5000:].decode('latin-1')}"
    return result.stdout


def extract_release(output_directory, *paths):
    """Writes `paths` of release 0.1, or its whole tree, below `output_directory`. A shallow clone is not enough."""
    archive = run_build_step("git", "-c", "safe.directory=*", "-C", SOURCE_DIRECTORY, "archive", RELEASE_COMMIT, *paths)
    output_directory.mkdir(parents=True, exist_ok=True)
    run_build_step("tar", "--extract", "--no-same-owner", "--directory", output_directory, input=archive)


def build_release():
    """Returns a build directory with `systoled` and `systole` of release 0.1.

    SYSTOLE_RELEASE_BUILD may name an existing one. Otherwise the build is cached below the current build directory.
    """
    if existing_build := os.environ.get("SYSTOLE_RELEASE_BUILD"):
        return Path(existing_build).resolve()
    release_source = BUILD_DIRECTORY / "release-0.1"
    release_build = release_source / "build"
    if not (release_build / "build.ninja").exists():
        extract_release(release_source)
        # A compiler that is newer than the release may have new warnings.
        run_build_step("meson", "setup", release_build, release_source, "-Ddpdk=false", "-Dtests=false",
                       "-Dwerror=false")
    job_count = len(os.sched_getaffinity(0))
    run_build_step("ninja", "-C", release_build, f"-j{job_count}", "tools/systoled", "tools/systole")
    return release_build
