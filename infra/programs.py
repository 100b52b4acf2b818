"""Finds Java, Redis and Kafka's jars, fetching into the user's cache what the machine lacks."""

import asyncio
import hashlib
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
from filelock import FileLock

from assayline.schemas.errors import UserError

_POM = Path(__file__).with_name("pom.xml")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


def _cache() -> Path:
    return platformdirs.user_cache_path("assayline", ensure_exists=True)


def redis_server() -> str:
    return shutil.which("redis-server") or str(_from_conda("redis-server", "Redis") / "bin/redis-server")


def java() -> str:
    if found := shutil.which("java"):
        said = subprocess.run([found, "-version"], capture_output=True, text=True).stderr
        if (version := re.search(r'version "(\d+)', said)) and int(version[1]) >= 17:
            return found
    return str(_from_conda("openjdk 21.*", "Java 17 or later") / "lib/jvm/bin/java")


def kafka_jars() -> Path:
    folder = _cache() / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:8]}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            maven = shutil.which("mvn") or str(_from_conda("maven 3.*", "Maven") / "bin/mvn")
            print("Fetching Apache Kafka with Maven, once.", file=sys.stderr)
            work = Path(f"{folder}.partial")
            work.mkdir(exist_ok=True)
            shutil.copyfile(_POM, work / "pom.xml")
            fetch = subprocess.run(
                [
                    maven,
                    "--batch-mode",
                    "--quiet",
                    _COPY_JARS,
                    "-DincludeScope=runtime",
                    "-DoutputDirectory=jars",
                ],
                cwd=work,
                env={**os.environ, "JAVA_HOME": str(Path(java()).resolve().parent.parent)},
                capture_output=True,
                text=True,
            )
            if fetch.returncode:
                cause = re.search(r"\[ERROR\] (.+)", fetch.stdout)
                raise UserError(
                    f"Maven could not fetch Apache Kafka: {cause[1] if cause else fetch.stderr.strip()}\n"
                    "Check the network, or name a mirror in ~/.m2/settings.xml. "
                    "To use your own servers, set ASSAYLINE_KAFKA and ASSAYLINE_REDIS."
                )
            (work / "jars").rename(folder)
            shutil.rmtree(work)
    return folder


def _from_conda(package: str, needed: str) -> Path:
    prefix = _cache() / package.split()[0]
    with FileLock(f"{prefix}.lock"):
        if not (prefix / ".whole").exists():
            try:
                import rattler
            except ImportError:
                raise UserError(
                    f"the local stack needs {needed}. Put it on PATH, or install Assayline with its "
                    "stack extra, which fetches it from conda-forge"
                ) from None

            async def fetch() -> None:
                machine = rattler.VirtualPackage.detect()
                records = await rattler.solve(["conda-forge"], [package], virtual_packages=machine)
                await rattler.install(records, prefix, cache_dir=_cache() / "packages", show_progress=False)

            print(f"Fetching {needed} from conda-forge, once.", file=sys.stderr)
            try:
                with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
                    thread.submit(asyncio.run, fetch()).result()
            except Exception as error:
                raise UserError(
                    f"could not fetch {needed} from conda-forge: {error}\n"
                    f"Check the network, or install {needed} yourself and put it on PATH."
                ) from None
            (prefix / ".whole").touch()
    return prefix
