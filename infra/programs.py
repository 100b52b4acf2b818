"""Finds Java, Redis and Kafka's jars, fetching into the user's cache what the machine lacks."""

import asyncio
import hashlib
import os
import re
import shutil
import ssl
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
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
            work = Path(f"{folder}.partial")
            work.mkdir(exist_ok=True)
            _fetch_jars(work)
            (work / "jars").rename(folder)
            shutil.rmtree(work)
    return folder


def _fetch_jars(work: Path) -> None:
    maven = shutil.which("mvn") or str(_from_conda("maven 3.*", "Maven") / "bin/mvn")
    runtime = Path(java()).resolve()
    print("Fetching Apache Kafka with Maven, once. This can take a few minutes.", file=sys.stderr)
    shutil.copyfile(_POM, work / "pom.xml")
    environment = {**os.environ, "JAVA_HOME": str(runtime.parent.parent)}
    # A Java that we fetched knows only public authorities, so it would refuse a company's mirror or proxy.
    if runtime.is_relative_to(_cache().resolve()):
        (work / "trusted.jks").write_bytes(trust_store(_cache() / "openjdk/ssl/cacert.pem"))
        environment["MAVEN_OPTS"] = f"-Djavax.net.ssl.trustStore=trusted.jks {os.environ.get('MAVEN_OPTS', '')}"
    # Java takes the home folder from the user database, not from HOME, and in a container there may be none.
    places = [f"-Dmaven.repo.local={work / 'repository'}", "-DoutputDirectory=jars"]
    command = [maven, "--batch-mode", "--quiet", "--update-snapshots", _COPY_JARS, "-DincludeScope=runtime", *places]
    fetch = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)
    if fetch.returncode:
        said = " ".join(re.findall(r"\[ERROR\]\s(.*)", fetch.stdout)).partition("-> [Help")[0] or fetch.stderr
        raise UserError(
            f"Maven could not fetch Apache Kafka: {' '.join(said.split())}\n"
            "Check the network, or name a mirror or proxy in ~/.m2/settings.xml. "
            "To use your own servers, set ASSAYLINE_KAFKA and ASSAYLINE_REDIS."
        )


def trust_store(public: Path) -> bytes:
    """The system's certificate authorities and those in `public`, as a JKS file. keytool takes one a run."""
    context = ssl.create_default_context()
    system = ssl.get_default_verify_paths().capath
    for file in [public, *(Path(system).glob("*.[0-9]") if system else ())]:
        with suppress(OSError):
            context.load_verify_locations(file)
    certificates = context.get_ca_certs(binary_form=True)
    # The closing checksum is left out: Java reads it only when it is given a password.
    return struct.pack(">III", 0xFEEDFEED, 2, len(certificates)) + b"".join(
        struct.pack(">IH8sQH5sI", 2, 8, b"%08d" % number, 0, 5, b"X.509", len(certificate)) + certificate
        for number, certificate in enumerate(certificates)
    )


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
