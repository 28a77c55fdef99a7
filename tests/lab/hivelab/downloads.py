"""Fetches programs from conda-forge and libraries from Maven Central, once, into a cache."""

import fcntl
import hashlib
import os
import shutil
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

from .commands import run
from .releases import Release

LAB_SOURCES = Path(__file__).resolve().parent.parent
SERVER_JDK = 21

_SYSTEM_TRUST_STORES = (Path("/etc/ssl/certs/java/cacerts"), Path("/etc/pki/java/cacerts"))


def cache_dir() -> Path:
    if chosen := os.environ.get("LAB_CACHE"):
        return Path(chosen).resolve()
    # Under root PostgreSQL runs as nobody, who cannot enter root's home.
    return (Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache") / "hivereplay-tests"


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """Builds the cache's folder `name` once. A build that was interrupted starts again."""
    folder, stamp = cache_dir() / name, cache_dir() / f"{name}.done"
    if stamp.exists():
        return folder
    cache_dir().mkdir(parents=True, exist_ok=True)
    with (cache_dir() / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists():
            print(f"preparing {name}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            stamp.touch()
    return folder


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:8]


def _conda_programs(name: str, *packages: str) -> Path:
    create = ["micromamba", "create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
    return cached(name, lambda prefix: run([*create, "--prefix", prefix, *packages])) / "bin"


def jdk_programs(version: int) -> Path:
    return _conda_programs(f"jdk{version}", f"openjdk={version}")


def postgres_programs() -> Path:
    return _conda_programs("postgresql15", "postgresql=15")


def _maven(*arguments: object) -> None:
    programs = _conda_programs("maven3", "maven=3", f"openjdk={SERVER_JDK}")
    # conda's JDK does not know the certificate authorities that were added to this system.
    trust = [f"-Djavax.net.ssl.trustStore={store}" for store in _SYSTEM_TRUST_STORES if store.exists()]
    environment = {
        **os.environ,
        "JAVA_HOME": str((programs / "java").resolve().parent.parent),
        "MAVEN_OPTS": " ".join([*trust[:1], os.environ.get("MAVEN_OPTS", "")]),
    }
    run([programs / "mvn", "--batch-mode", "--quiet", *arguments], env=environment, cwd=cache_dir())


def class_path(library: str) -> str:
    """The jars that poms/`library`.xml needs."""
    pom = LAB_SOURCES / "poms" / f"{library}.xml"

    def fetch(folder: Path) -> None:
        _maven("--file", pom, "dependency:copy-dependencies", f"-DoutputDirectory={folder}")
        if library.startswith("hive"):  # Hive logs through log4j 2; Hadoop's log4j 1 would shadow it
            for jar in [*folder.glob("slf4j-reload4j*"), *folder.glob("slf4j-log4j12*")]:
                jar.unlink()

    jars = cached(f"{library}-{digest(pom)}", fetch).glob("*.jar")
    # hive-exec bundles an old copy of several libraries, so it goes last.
    return ":".join(map(str, sorted(jars, key=lambda jar: (jar.name.startswith("hive-exec"), jar.name))))


def schema_scripts(release: Release) -> list[Path]:
    """The SQL files that make the release's metastore database, in order."""

    def fetch(folder: Path) -> None:
        artifact = f"org.apache.hive:{release.schema_artifact}:tar.gz:bin"
        _maven("dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}")
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            for member in archive:
                if member.name.endswith(".postgres.sql") and (script := archive.extractfile(member)):
                    (folder / Path(member.name).name).write_bytes(script.read())

    folder = cached(release.schema_artifact.replace(":", "-"), fetch)
    patches = [LAB_SOURCES / release.schema_patch] if release.schema_patch else []
    return [folder / f"{script}.postgres.sql" for script in release.schema_scripts] + patches
